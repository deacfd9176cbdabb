from typing_extensions import disjoint_base

COMPILER: str

def supported() -> list[str]: ...

@disjoint_base
class DefaultMode:
    def __enter__(self) -> None: ...
    def __exit__(self, *error: object) -> None: ...
