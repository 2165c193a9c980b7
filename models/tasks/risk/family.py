"""Clinical risk's entry in the registry."""

from heedmap.models.family import BASELINE, READING, Family, Field

SCORES = {
    "last": "The log-odds at the time of prediction",
    "window_sum": "The sum of the log-odds over the window",
    "window_mean": "The mean log-odds over the window",
}
DATE_ORDERS = {"dmy": "Day first", "mdy": "Month first", "ymd": "Year first"}

RISK = Family(
    name="risk",
    package=__package__,
    title="Clinical risk",
    purpose="Which results made a patient's predicted risk rise?",
    icon="monitor_heart",
    inputs=(
        Field("events", "The patient's record.", names_file=True),
        Field("patient", "Which patient, if the record has several.", label="Patient"),
        Field("at", "The time of prediction, in hours or as a clock time."),
        Field("window_hours", "How far back to explain.", float),
        Field("score", "Which score is explained.", choices=SCORES, label="Score", expert=True),
        BASELINE,
        Field("date_order", "How to read a date such as 03/04/2024.", choices=DATE_ORDERS),
        *READING,
        Field("codes", "The model's variable for a code of the record, as CODE=VARIABLE.", dict, flag="code"),
        Field(
            "value_units",
            'The units of values that state none: "SI", "US", or a unit for each variable.',
            dict,
            label="Values with no unit",
        ),
        Field("age", "The patient's age in years, in place of any that the record gives.", float, label="Age"),
        Field("partial_bundle", "Use a FHIR Bundle although some of its pages are missing.", bool),
    ),
    bundled=("icu-risk", "icu-risk-attention"),
    trainable=True,
    cohorts=True,
)
