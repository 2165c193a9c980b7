"""The entry in the registry for a user's own module. Its other inputs are its own `forward`'s arguments."""

from heedmap.models.family import AGAINST, BASELINE, LABEL, Family, Field, titled

MODULE = Family(
    name="module",
    package=__package__,
    title="Your model",
    purpose="Which tokens or readings moved your own network?",
    icon="deployed_code",
    inputs=(
        Field(
            "position",
            "Where an output for each position is read, from 0. Negative numbers count from the end.",
            int,
            label="Position to explain",
            placeholder="The last",
        ),
        LABEL,
        AGAINST,
        Field("over", "What gets a value.", choices=titled("positions", "features", "cells"), label="Values for"),
        BASELINE,
    ),
)
