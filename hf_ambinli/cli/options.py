"""The arguments and options that several commands share."""

from dataclasses import fields
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

if TYPE_CHECKING:
    from ..workflows.options import DataOptions

_DATA, _MODEL, _OUTPUT, _HUB = "Data", "Model", "Output", "Hub"

Model = Annotated[str, Argument(metavar="MODEL", help="A classifier's folder or Hub id.")]

TextColumns = Annotated[
    list[str] | None,
    Option(
        "--text-column", metavar="NAME", help="The text's column. Give it twice for a pair.", rich_help_panel=_DATA
    ),
]
LabelColumns = Annotated[
    list[str] | None,
    Option(
        "--label-column",
        metavar="NAME",
        help="The column of labels, votes, counts or shares. Repeat it for a column for each annotator or class.",
        rich_help_panel=_DATA,
    ),
]
Layout = Annotated[
    str | None, Option(metavar="NAME", help="votes or counts, where numbers could be either.", rich_help_panel=_DATA)
]
VerifierVotes = Annotated[
    str | None,
    Option(metavar="DATA", help="ANLI's verifiers' votes: a file, or anli-verifiers.", rich_help_panel=_DATA),
]
Encoding = Annotated[str | None, Option(metavar="NAME", help="Of text files, such as cp1252.", rich_help_panel=_DATA)]
Separator = Annotated[
    str | None, Option(metavar="CHAR", help="Of CSV files, such as ; or tab.", rich_help_panel=_DATA)
]
Labels = Annotated[
    str | None, Option(metavar="A,B,C", help="The data's classes, in the order of its numbers.", rich_help_panel=_DATA)
]
MaxSamples = Annotated[
    int | None, Option(min=1, metavar="N", help="Use a seeded sample of each dataset.", rich_help_panel=_DATA)
]
Seed = Annotated[int, Option(min=0, metavar="N", help="For samples and cross-validation.", rich_help_panel=_DATA)]

LabelOrders = Annotated[
    list[str] | None,
    Option(
        "--label-order",
        metavar="A,B,C",
        help="The classes of each model that does not name them, in the order of its outputs. MODEL=A,B,C for one.",
        rich_help_panel=_MODEL,
    ),
]
MaxLength = Annotated[
    int | None,
    Option(min=1, metavar="N", help="Cut texts to this many tokens, not the model's limit.", rich_help_panel=_MODEL),
]
Device = Annotated[
    str | None,
    Option(metavar="NAME", help="Such as cpu or cuda:1. By default, a GPU if there is one.", rich_help_panel=_MODEL),
]

HalfPrecision = Annotated[
    str | None,
    Option(
        metavar="NAME", help="bfloat16 or float16: faster, but it moves the probabilities.", rich_help_panel=_MODEL
    ),
]

AsJson = Annotated[bool, Option("--json", help="Print JSON in place of tables.", rich_help_panel=_OUTPUT)]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier output.", rich_help_panel=_OUTPUT)]

# `publishing` finds these by the names push_to_hub, private, revision, create_pr, token and push_report.
PushToHub = Annotated[
    str | None, Option(metavar="REPO", help="Also push the output, as to my-name/my-model.", rich_help_panel=_HUB)
]
Private = Annotated[bool, Option("--private", help="Make a new repository private.", rich_help_panel=_HUB)]
Revision = Annotated[
    str | None, Option(metavar="BRANCH", help="Push to this branch, which may be new.", rich_help_panel=_HUB)
]
CreatePr = Annotated[bool, Option("--create-pr", help="Push as a pull request.", rich_help_panel=_HUB)]
Token = Annotated[
    str | None, Option(metavar="TEXT", help="For the push. By default, that of hf auth login.", rich_help_panel=_HUB)
]
PushReport = Annotated[
    bool, Option("--push-report", help="Push report.html too. It quotes rows of the data.", rich_help_panel=_HUB)
]


def data_options(context: Context) -> "DataOptions":
    """Gather those of a command's arguments that are about reading data."""
    from ..workflows.options import DataOptions

    return DataOptions(
        **{field.name: context.params[field.name] for field in fields(DataOptions) if context.params.get(field.name)}
    )
