from typing import final

from .decode import Decoder
from .layer import Driver

@final
class TopKDriver(Driver):
    def __init__(self, keys: Decoder, values: Decoder, axis: int) -> None: ...
