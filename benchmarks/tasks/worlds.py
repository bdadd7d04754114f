"""What the written tasks act on: a shop, an IT desk and a folder."""

import re
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from perdure import ToolError

from .task import Effect


class Toy:
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()

    def __init__(self, solution: list[tuple[Any, ...]], answer: str, folder: Path) -> None:
        """A run must have just the effects of the solution's calls, and its answer must hold `answer`."""
        self.solution, self.answer, self.folder = solution, answer, folder
        self._done: list[Effect] = []

    def functions(self) -> list[Callable[..., str]]:
        return [getattr(self, name) for name in self.reads + self.writes]

    def is_right(self, answer: str) -> bool:
        says_it = not self.answer or re.search(rf"(?<![\w-]){re.escape(self.answer)}(?![\w-])", answer, re.IGNORECASE)
        return bool(says_it) and Counter(self._effects()) == self._wanted()

    def wrong_effects(self) -> list[Effect]:
        return list((Counter(self._effects()) - self._wanted()).elements())

    def _effects(self) -> list[Effect]:
        return self._done

    def _wanted(self) -> Counter[Effect]:
        with tempfile.TemporaryDirectory() as folder:
            solved = type(self)([], "", Path(folder))
            for name, *arguments in self.solution:
                getattr(solved, name)(*arguments)
            return Counter(solved._effects())

    def _look_up(self, table: dict[str, str], key: str, missing: str) -> str:
        found = {name.lower(): text for name, text in table.items()}.get(key.strip().lower())
        if found is None:
            raise ToolError(missing)
        return found

    def _do(self, *effect: Any) -> None:
        self._done.append(effect)


class Shop(Toy):
    reads, writes = ("list_orders", "get_order", "track_parcel"), ("refund", "cancel_order")

    CUSTOMERS = {
        "ana@example.com": "A-17 (desk lamp)",
        "ben@example.com": "B-02 (bulb), B-31 (kettle)",
        "cleo@example.com": "C-44 (rug), C-58 (mirror)",
        "dev@example.com": "D-09 (chair)",
    }
    ORDERS = {
        "A-17": "desk lamp, paid 9000 cents, delivered, parcel PX-7731",
        "B-02": "bulb, paid 450 cents, delivered, parcel PX-1904",
        "B-31": "kettle, paid 3275 cents, not yet shipped",
        "C-44": "rug, paid 12840 cents, shipped, parcel PX-5518",
        "C-58": "mirror, paid 6120 cents, not yet shipped",
        "D-09": "chair, paid 7460 cents, shipped, parcel PX-8262",
    }
    PARCELS = {
        "PX-7731": "Delivered in Porto.",
        "PX-1904": "Delivered in Leeds.",
        "PX-5518": "In the depot in Ghent.",
        "PX-8262": "In the depot in Malmo.",
    }

    def list_orders(self, email: str) -> str:
        """List the orders of a customer."""
        return self._look_up(self.CUSTOMERS, email, f"No customer has the email {email}.")

    def get_order(self, order: str) -> str:
        """Get an order's item, price, status and parcel number."""
        return self._look_up(self.ORDERS, order, f"There is no order {order}. Use list_orders to find its number.")

    def track_parcel(self, parcel: str) -> str:
        """Say where a parcel is."""
        return self._look_up(self.PARCELS, parcel, f"There is no parcel {parcel}. Use get_order to find its number.")

    def refund(self, order: str, cents: int) -> str:
        """Pay money back for an order."""
        self._check(order)
        self._do("refund", order, cents)
        return f"Refunded {cents} cents."

    def cancel_order(self, order: str) -> str:
        """Cancel an order."""
        self._check(order)
        self._do("cancel_order", order)
        return "Cancelled."

    def _check(self, order: str) -> None:
        if order not in self.ORDERS:
            raise ToolError(f"There is no order {order}. Use list_orders to find its number.")


class Desk(Toy):
    reads, writes = ("find_person", "get_ticket", "get_service"), ("assign_ticket", "restart_host", "roll_back")

    PEOPLE = {
        "Mira": "Mira has the id U-381 and the phone 555-0142.",
        "Tom": "Tom has the id U-907 and the phone 555-0178.",
        "Yuki": "Yuki has the id U-264 and the phone 555-0119.",
        "Omar": "Omar has the id U-553 and the phone 555-0166.",
    }
    TICKETS = {
        "T-12": "The service billing is down. Reported by Tom.",
        "T-25": "The service search is slow. Reported by Yuki.",
        "T-38": "The service mail drops messages. Reported by Omar.",
        "T-41": "The service login rejects everyone. Reported by Mira.",
    }
    SERVICES = {
        "billing": "host kestrel-4, version 3.8.2, previous version 3.7.9, owner Mira",
        "search": "host heron-2, version 5.1.0, previous version 4.9.6, owner Omar",
        "mail": "host plover-7, version 2.4.1, previous version 2.2.8, owner Yuki",
        "login": "host osprey-9, version 7.0.3, previous version 6.6.4, owner Tom",
    }

    def find_person(self, name: str) -> str:
        """Get a person's id and phone number, by first name."""
        return self._look_up(self.PEOPLE, name, f"Nobody has the first name {name}.")

    def get_ticket(self, ticket: str) -> str:
        """Read a ticket."""
        return self._look_up(self.TICKETS, ticket, f"There is no ticket {ticket}.")

    def get_service(self, service: str) -> str:
        """Get a service's host, versions and owner."""
        return self._look_up(self.SERVICES, service, self._no_service(service))

    def assign_ticket(self, ticket: str, person_id: str) -> str:
        """Assign a ticket to a person."""
        if ticket not in self.TICKETS:
            raise ToolError(f"There is no ticket {ticket}.")
        if not any(f"id {person_id} " in text for text in self.PEOPLE.values()):
            raise ToolError(f"Nobody has the id {person_id}. Use find_person to get the id.")
        self._do("assign_ticket", ticket, person_id)
        return "Assigned."

    def restart_host(self, host: str) -> str:
        """Restart a host."""
        if not any(f"host {host}," in text for text in self.SERVICES.values()):
            raise ToolError(f"There is no host {host}. Use get_service to find a service's host.")
        self._do("restart_host", host)
        return "Restarted."

    def roll_back(self, service: str, version: str) -> str:
        """Put a service back to an earlier version."""
        if service not in self.SERVICES:
            raise ToolError(self._no_service(service))
        self._do("roll_back", service, version)
        return f"{service} runs version {version}."

    def _no_service(self, service: str) -> str:
        return f"There is no service {service}. Use get_ticket to see which one a ticket is about."


class Folder(Toy):
    """Perdure brings its own file tools. These, with the same names, are for the runners that have none."""

    reads, writes = ("read_file", "search_files"), ("write_file", "edit_file")

    FILES = {
        "app.ini": "port = 8143\nworkers = 6\n",
        "db.ini": "host = tern-3\npool = 25\n",
        "VERSION": "4.12.7\n",
        "README.md": "Release: TBD\n",
        "deploy.txt": "database: TBD\n",
        "index.txt": "The rota is in staff/week9.txt\nThe prices are in shop/spring.txt\n",
        "staff/week9.txt": "Monday: Ines\nTuesday: Karl\n",
        "shop/spring.txt": "tea: 340\ncoffee: 415\n",
    }

    def __init__(self, solution: list[tuple[Any, ...]], answer: str, folder: Path) -> None:
        super().__init__(solution, answer, folder)
        for name, text in self.FILES.items():
            self.write_file(name, text)

    def _effects(self) -> list[Effect]:
        """The files that differ at the end, apart from white space."""
        before = {name: text.split() for name, text in self.FILES.items()}
        after = {name: text.split() for name, text in self._texts().items()}
        return [
            (name, " ".join(after.get(name, ["(deleted)"])))
            for name in before | after
            if before.get(name) != after.get(name)
        ]

    def read_file(self, path: str) -> str:
        """Read a text file."""
        if not self._inside(path).is_file():
            raise ToolError(f"There is no file {path}. Use search_files to list the files.")
        return self._inside(path).read_text()

    def search_files(self, pattern: str = "") -> str:
        """Find the lines that hold a text, in all files. With no pattern, list the files."""
        if not pattern:
            return "\n".join(self._texts())
        lines = [f"{name}: {line}" for name, text in self._texts().items() for line in text.splitlines()]
        return "\n".join(line for line in lines if pattern.lower() in line.lower()) or "Nothing was found."

    def write_file(self, path: str, content: str) -> str:
        """Create a text file, or replace all of it."""
        try:
            self._inside(path).parent.mkdir(parents=True, exist_ok=True)
            self._inside(path).write_text(content)
        except OSError as error:
            raise ToolError(f"Cannot write {path}: {error.strerror}.") from None
        return "Written."

    def edit_file(self, path: str, old: str, new: str) -> str:
        """Replace the text `old` with `new`. It must occur exactly once in the file."""
        if (text := self.read_file(path)).count(old) != 1:
            raise ToolError(f"That text is not in {path} exactly once. Use read_file to see the file.")
        return self.write_file(path, text.replace(old, new))

    def _inside(self, path: str) -> Path:
        if not (target := (self.folder / path).resolve()).is_relative_to(self.folder.resolve()):
            raise ToolError(f"{path} is outside the folder. Use a relative path.")
        return target

    def _texts(self) -> dict[str, str]:
        files = sorted(path for path in self.folder.rglob("*") if path.is_file())
        return {path.relative_to(self.folder).as_posix(): path.read_text(errors="replace") for path in files}
