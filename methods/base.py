"""The untrained model, as a row in the table."""

from harness import Context, Method


class Base(Method):
    trains = False

    async def step(self, context: Context) -> None:
        """Never called."""
