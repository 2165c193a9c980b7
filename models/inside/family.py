"""What results about a network's own parts are filed under. It has no page or loader, since any task gives them."""

from heedmap.models.family import Family

INSIDE = Family(name="inside", package=__package__, title="Inside the model")
