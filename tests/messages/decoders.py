from stream_nb.messages.input_decoder import topic_decoder
from stream_nb.messages.inputs import Labeled
from stream_nb.settings import Input


def decoder_for(fields=None, registry=None, pass_fields=(), **settings):
    """Return the decoder of one labeled input, or given no settings, that of `<name>.labeled`."""
    if registry:
        settings["format"] = "registry"
    inputs = [Input("topic", "labeled", fields=fields or {}, **settings)] if fields or settings else []
    return topic_decoder(inputs, Labeled, 10_000, registry, pass_fields)
