"""What an MCP server offers besides its tools."""

from dataclasses import dataclass


@dataclass(frozen=True)
class McpResource:
    """A resource of an MCP server. If it `is_template`, its `uri` has {names} to fill in."""

    uri: str
    name: str
    description: str = ""
    is_template: bool = False

    def __str__(self) -> str:
        about = ": ".join(filter(None, (self.name, self.description)))
        return f"{self.uri} ({'a template; ' if self.is_template else ''}{about})"


@dataclass(frozen=True)
class McpPrompt:
    """A prompt of an MCP server, with the names of its `arguments` and of the `required` ones."""

    name: str
    description: str = ""
    arguments: tuple[str, ...] = ()
    required: tuple[str, ...] = ()

    @property
    def usage(self) -> str:
        """Its arguments, as in `city=... [state=...]`."""
        return " ".join(
            f"{name}=..." if name in self.required else f"[{name}=...]" for name in self.arguments
        )
