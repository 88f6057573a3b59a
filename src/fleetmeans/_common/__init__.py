"""What all estimators share: input, parameters and progress."""
