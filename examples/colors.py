"""A photo in 16 colors. Needs Pillow and matplotlib."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_sample_image

from fleetmeans import KMeans


def main(k=16):
    photo = load_sample_image("china.jpg") / 255
    model = KMeans(k, random_state=0).fit(photo.reshape(-1, 3))
    quantized = model.cluster_centers_[model.labels_].reshape(photo.shape)
    _, axes = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
    for ax, image, title in zip(axes, [photo, quantized], ["original", f"{k} colors"], strict=True):
        ax.imshow(image.clip(0, 1))
        ax.set(title=title, xticks=[], yticks=[])
    return photo, quantized


if __name__ == "__main__":
    main()
    plt.show()
