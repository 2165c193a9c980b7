"""The table of tasks. It imports no torch, so that help, pages and saved results open without waiting for a model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic import create_model

from heedmap.attribution.arguments import Argument
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.options import OPTIONS
from heedmap.attribution.schema import Record
from heedmap.models.core.schema import AnyInputs, ClassPrediction, Display, Inputs, TextDisplay
from heedmap.models.tasks.chat.schema import ChatAnswer, ChatDisplay, ChatInputs
from heedmap.models.tasks.classify.schema import (
    ClassifyDisplay,
    ClassifyInputs,
    Gap,
    ImageDisplay,
    ImageInputs,
    MaskedDisplay,
    MaskedInputs,
    TagDisplay,
    TagInputs,
    Word,
)
from heedmap.models.tasks.generate.schema import Generation, Seq2SeqDisplay, Seq2SeqInputs
from heedmap.models.tasks.graph.schema import GraphDisplay, LinkInputs, NodeInputs, WholeGraphInputs
from heedmap.models.tasks.internals import InsideDisplay
from heedmap.models.tasks.module.schema import ModuleDisplay, ModuleInputs
from heedmap.models.tasks.qa.schema import Answer, QADisplay, QAInputs
from heedmap.models.tasks.risk.schema import Risk, RiskDisplay, RiskInputs
from heedmap.models.tasks.similarity.schema import SimilarityDisplay, SimilarityInputs, Value

if TYPE_CHECKING:
    from heedmap.models.core.model import Model

ModelClass = type["Model[Any, Any]"]

ENCODER_DECODER = "EncoderDecoder"  # stands for the architecture of any encoder-decoder that no task names
BARE_ENCODER = "BareEncoder"  # and for that of a text model with no head
MORE_MODELS = "models"  # the page that shows the form of whichever model is named


@dataclass(frozen=True)
class Task:
    """A kind of prediction that Heedmap explains: one row of `TASKS`."""

    name: str  # as results and checkpoints store it
    title: str
    inputs: type[Inputs] = AnyInputs  # gives the signature and help of `explain`, the flags, the form and columns
    prediction: type[Record] = Record  # what the model builds, the file stores, the view reads and a batch marks
    model: Callable[[], ModelClass] | None = None  # gives the class that loads such a network; `wrap` makes the others
    display: type[Display] | None = None  # types the rest of a result, if the task has a view of its own
    purpose: str = ""  # the question that its page answers
    icon: str = "neurology"  # of Material Symbols
    page: str = ""  # the page that it shares with other tasks, if it has none of its own
    bundled: Sequence[str] = ()  # its page opens on the first
    suggested: Sequence[str] = ()  # Hugging Face models that the tests cover
    download_sizes: Mapping[str, str] = field(default_factory=dict)  # told beside the names of suggested models
    architectures: Mapping[str, str] = field(default_factory=dict)  # how a Hugging Face class's name ends -> Auto class
    second_task_of: str = ""  # the task whose models have this one as well
    recognised_by: Sequence[Sequence[str]] = ()  # as a second task, it takes data with any such set of inputs

    def __post_init__(self) -> None:
        if shared := self.inputs.model_fields.keys() & OPTIONS.keys():
            raise TypeError(f"{min(shared)} is both an input of the task {self.name} and an option of the methods.")

    @property
    def arguments(self) -> Mapping[str, Argument]:
        return self.inputs.declared()

    @property
    def texts(self) -> list[Argument]:
        return [argument for argument in self.arguments.values() if argument.text]

    @property
    def model_class(self) -> ModelClass:
        from heedmap.models.core.model import Model

        return self.model() if self.model else Model

    @cached_property
    def stored(self) -> type[Display]:
        """What its saved results must hold."""
        general = TextDisplay if self.texts else Display
        return self.display or create_model("Stored", __base__=general, inputs=self.inputs, prediction=self.prediction)


# A model's module imports torch, and most import transformers or PyG, which takes seconds. So each waits for its turn.


def _qa() -> ModelClass:
    from heedmap.models.tasks.qa.model import QAModel

    return QAModel


def _seq2seq() -> ModelClass:
    from heedmap.models.tasks.generate.model import Seq2SeqModel

    return Seq2SeqModel


def _graph() -> ModelClass:
    from heedmap.models.tasks.graph.model import GraphModel

    return GraphModel


def _risk() -> ModelClass:
    from heedmap.models.tasks.risk.model import RiskModel

    return RiskModel


def _classify() -> ModelClass:
    from heedmap.models.tasks.classify.texts import ClassifyModel

    return ClassifyModel


def _masked() -> ModelClass:
    from heedmap.models.tasks.classify.words import MaskedModel

    return MaskedModel


def _tag() -> ModelClass:
    from heedmap.models.tasks.classify.words import TagModel

    return TagModel


def _similarity() -> ModelClass:
    from heedmap.models.tasks.similarity.model import SimilarityModel

    return SimilarityModel


def _image() -> ModelClass:
    from heedmap.models.tasks.classify.images import ImageModel

    return ImageModel


_CHAT_SIZES = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": "272 MB",
    "HuggingFaceTB/SmolLM2-360M-Instruct": "727 MB",
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": "3.4 GB",
}

_ROWS = (
    Task(
        "qa",
        "Question answering",
        QAInputs,
        Answer,
        _qa,
        QADisplay,
        purpose="Which words of a passage led to the answer?",
        icon="quiz",
        bundled=("qanet",),
        suggested=("distilbert/distilbert-base-cased-distilled-squad",),
        architectures=dict.fromkeys(
            ("ForQuestionAnswering", "ForQuestionAnsweringSimple"), "AutoModelForQuestionAnswering"
        ),
    ),
    Task(
        "seq2seq",
        "Sequence generation",
        Seq2SeqInputs,
        Generation,
        _seq2seq,
        Seq2SeqDisplay,
        purpose="Which input tokens produced each output token?",
        icon="translate",
        bundled=("pronouncer", "bit-patterns"),
        suggested=("google-t5/t5-small", "google/flan-t5-small", "distilbert/distilgpt2"),
        architectures={
            "ForCausalLM": "AutoModelForCausalLM",
            "LMHeadModel": "AutoModelForCausalLM",
            ENCODER_DECODER: "AutoModelForSeq2SeqLM",
        },
    ),
    Task(
        "chat",
        "Chat",
        ChatInputs,
        ChatAnswer,
        display=ChatDisplay,
        purpose="What did an answer or a tool call rely on, and do the sources say it?",
        icon="forum",
        suggested=tuple(_CHAT_SIZES),
        download_sizes=_CHAT_SIZES,
        second_task_of="seq2seq",
        recognised_by=(("question", "passage"), ("messages",)),
    ),
    Task(
        "graph",
        "Graph attention",
        NodeInputs,
        ClassPrediction,
        _graph,
        GraphDisplay,
        purpose="Which neighbours, edges and features decided a node's class?",
        icon="hub",
        bundled=("gat-motifs", "gat-cora"),
    ),
    Task(
        "link",
        "Links",
        LinkInputs,
        ClassPrediction,
        _graph,
        GraphDisplay,
        purpose="Which neighbours and edges decided that two nodes belong together?",
        icon="link",
        bundled=("gat-miserables-links", "gat-cora-links"),
    ),
    Task(
        "whole_graph",
        "Molecules",
        WholeGraphInputs,
        ClassPrediction,
        _graph,
        GraphDisplay,
        purpose="Which atoms and bonds decided the property of a molecule, or of any whole graph?",
        icon="science",
        bundled=("gat-solubility",),
    ),
    Task(
        "risk",
        "Clinical risk",
        RiskInputs,
        Risk,
        _risk,
        RiskDisplay,
        purpose="Which results made a patient's predicted risk rise?",
        icon="monitor_heart",
        bundled=("icu-risk", "icu-risk-attention"),
    ),
    Task(
        "classify",
        "Text classification",
        ClassifyInputs,
        ClassPrediction,
        _classify,
        ClassifyDisplay,
        purpose="Which words decided a text's label?",
        icon="sell",
        suggested=(
            "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
            "cross-encoder/ms-marco-MiniLM-L6-v2",
            "facebook/bart-large-mnli",
        ),
        architectures={"ForSequenceClassification": "AutoModelForSequenceClassification"},
    ),
    Task(
        "masked",
        "Masked word",
        MaskedInputs,
        Gap,
        _masked,
        MaskedDisplay,
        purpose="Why this word in the gap, and not that one?",
        page=MORE_MODELS,
        suggested=("google-bert/bert-base-uncased",),
        architectures={"ForMaskedLM": "AutoModelForMaskedLM"},
    ),
    Task(
        "tag",
        "Word tagging",
        TagInputs,
        Word,
        _tag,
        TagDisplay,
        purpose="Which words decided one word's tag?",
        page=MORE_MODELS,
        suggested=("dslim/bert-base-NER",),
        architectures={"ForTokenClassification": "AutoModelForTokenClassification"},
    ),
    Task(
        "similarity",
        "Sentence similarity",
        SimilarityInputs,
        Value,
        _similarity,
        SimilarityDisplay,
        purpose="Which words make two texts alike?",
        page=MORE_MODELS,
        suggested=("sentence-transformers/all-MiniLM-L6-v2",),
        architectures={BARE_ENCODER: "AutoModel"},
    ),
    Task(
        "image",
        "Image classification",
        ImageInputs,
        ClassPrediction,
        _image,
        ImageDisplay,
        purpose="Which patches decided an image's class?",
        page=MORE_MODELS,
        suggested=("google/vit-base-patch16-224",),
        architectures=dict.fromkeys(
            ["ForImageClassification", "ForImageClassificationWithTeacher"], "AutoModelForImageClassification"
        ),
    ),
    Task(
        "module",
        "Your model",
        ModuleInputs,
        ClassPrediction,
        display=ModuleDisplay,
        purpose="Which tokens or readings moved your own network?",
        icon="deployed_code",
    ),
)
TASKS = {task.name: task for task in _ROWS}
BUNDLED = {model: task.name for task in _ROWS for model in task.bundled}
# What results about a network's own parts are filed under. It has no page, since a model of any task gives them.
_INSIDE = Task("inside", "Inside the model", display=InsideDisplay)


def task_named(name: str) -> Task:
    """A model that is wrapped with a problem of the user's own has a task to itself, which declares nothing."""
    return TASKS.get(name) or (_INSIDE if name == _INSIDE.name else Task(name, "Your model", display=Display))


def display_of(result: Explanation) -> Display:
    """A result with the types of its task. Raises InputError for one that lacks something."""
    return task_named(result.task).stored.of(result)


def hub_task(architecture: str, *, is_encoder_decoder: bool) -> tuple[Task, str] | None:
    """The task of a Hugging Face model's class, and the name of the Auto class that loads it."""
    for name in (architecture, ENCODER_DECODER) if is_encoder_decoder else (architecture,):
        for task in TASKS.values():
            for ending, auto_class in task.architectures.items():
                if name.endswith(ending):
                    return task, auto_class
    return None
