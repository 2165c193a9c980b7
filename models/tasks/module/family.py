"""The entry in the registry for a user's own module. Its other inputs are its own `forward`'s arguments."""

from heedmap.models.family import AGAINST, BASELINE, LABEL, READING, Family, Field, titled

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
        Field("padding_value", 'The token id or the number that pads a sequence, or "none".'),
        Field("time_axis", "Along which the steps of a table or a 2-D array run.", choices=titled("rows", "columns")),
        Field("time_column", 'The column by which the rows of a table are sorted, or "none".'),
        Field("row_order", "How the steps are ordered.", choices=titled("oldest_first", "newest_first", "by_time")),
        Field("date_order", "How to read a date such as 03/04/2024.", choices=titled("dmy", "mdy", "ymd")),
        Field("header", "Whether the table's first row names its columns.", bool),
        *(field for field in READING if field.name in ("sheet", "encoding")),
    ),
)
