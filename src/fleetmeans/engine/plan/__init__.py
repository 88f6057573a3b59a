"""The planner: how a job is done, from its shape, the machine and the budget.

A plan changes the time and the memory that a job takes, and no label. `forcing.forced` overrules
the choices.
"""
