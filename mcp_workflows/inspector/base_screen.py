"""Only the screen on top may open or close one, as a held key still reaches a screen that has gone."""

from typing import TypeVar

from textual.screen import Screen

Result = TypeVar("Result")
Reply = TypeVar("Reply")


class BaseScreen(Screen[Result | None]):
    def action_leave(self, result: Result | None = None) -> None:
        if self.is_active:
            self.dismiss(result)

    def open(self, screen: Screen[None]) -> None:
        if self.is_active:
            self.app.push_screen(screen)

    async def consult(self, dialog: "BaseScreen[Reply]") -> Reply | None:
        return await self.app.push_screen_wait(dialog) if self.is_active else None
