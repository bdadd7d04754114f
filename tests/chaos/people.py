import asyncio

from perdure import NotDelivered, PerdureError


async def insistently(command):
    """As a script would, while a server is down."""
    while True:
        try:
            return await command()
        except NotDelivered:
            return False
        except PerdureError:
            await asyncio.sleep(0.5)
