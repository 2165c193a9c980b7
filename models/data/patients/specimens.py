"""What a result was measured in. A venous pO2 is no PaO2, and creatinine in urine is not creatinine in blood."""

import re

# Codes of the rows that name the specimen of the results beside them: MIMIC's, LOINC's, and in words.
SPECIMEN_CODE = re.compile(r"52033|50800|31208-2|66746-9|(specimen|sample)([ _]?(type|source))?", re.IGNORECASE)

_WORDS = {
    "other": r"urine|csf|cerebrospinal|pleural|periton\w+|ascit\w+|synovial|dialysate|stool|fluid",
    "venous": r"ven|venous|vein|vbg|mix|mixed|cap|capillary",
    "arterial": r"art|arterial|artery|abg",
    "blood": r"blood|serum|plasma",
}
_PATTERNS = {specimen: re.compile(rf"\b({words})\b", re.IGNORECASE) for specimen, words in _WORDS.items()}


def specimen_named(text: str) -> str:
    """One of `Kind.specimen`'s values, or "" where the text names none. A sentence that mentions one names none."""
    if len(text.split()) > 4:
        return ""
    return next((specimen for specimen, pattern in _PATTERNS.items() if pattern.search(text)), "")
