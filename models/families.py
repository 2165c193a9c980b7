"""The registry of model families."""

from heedmap.models.family import ENCODER_DECODER, Family
from heedmap.models.inside.family import INSIDE
from heedmap.models.tasks.chat.family import CHAT
from heedmap.models.tasks.classify.family import CLASSIFY
from heedmap.models.tasks.generate.family import SEQ2SEQ
from heedmap.models.tasks.graph.family import GRAPH
from heedmap.models.tasks.image.family import IMAGE
from heedmap.models.tasks.link.family import LINK
from heedmap.models.tasks.masked.family import MASKED
from heedmap.models.tasks.module.family import MODULE
from heedmap.models.tasks.qa.family import QA
from heedmap.models.tasks.risk.family import RISK
from heedmap.models.tasks.similarity.family import SIMILARITY
from heedmap.models.tasks.tag.family import TAG
from heedmap.models.tasks.whole_graph.family import WHOLE_GRAPH

FAMILIES = {
    family.name: family
    for family in (QA, SEQ2SEQ, CHAT, GRAPH, LINK, WHOLE_GRAPH, RISK, CLASSIFY, MASKED, TAG, SIMILARITY, IMAGE, MODULE)
}
BUNDLED = {model: family.name for family in FAMILIES.values() for model in family.bundled}


def family_named(task: str) -> Family:
    """A wrapped model of the user's own design is in a family by itself, which declares nothing."""
    return {**FAMILIES, INSIDE.name: INSIDE}.get(task) or Family(name=task, title="Your model")


def hub_family(architecture: str, *, is_encoder_decoder: bool) -> tuple[Family, str] | None:
    """The family of a Hugging Face model's class, and the name of the Auto class that loads it."""
    for name in (architecture, ENCODER_DECODER) if is_encoder_decoder else (architecture,):
        for family in FAMILIES.values():
            for ending, auto_class in family.architectures.items():
                if name.endswith(ending):
                    return family, auto_class
    return None
