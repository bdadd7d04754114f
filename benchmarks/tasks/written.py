"""Tasks for tuning, which a model wrote. Each needs a lookup before its last call."""

from functools import partial
from typing import Any

from .task import Task
from .worlds import Desk, Folder, Shop, Toy


def _task(id: str, world: type[Toy], text: str, solution: list[tuple[Any, ...]], answer: str = "") -> Task:
    return Task(id, text, partial(world, solution, answer))


# fmt: off
TASKS = [
    _task("desk-1", Desk, "Assign ticket T-12 to Mira.",
          [("find_person", "Mira"), ("assign_ticket", "T-12", "U-381")]),
    _task("desk-2", Desk, "Yuki should handle T-25. Assign it.",
          [("find_person", "Yuki"), ("assign_ticket", "T-25", "U-264")]),
    _task("desk-3", Desk, "Roll the search service back to its previous version.",
          [("get_service", "search"), ("roll_back", "search", "4.9.6")]),
    _task("desk-4", Desk, "Restart the host that the mail service runs on.",
          [("get_service", "mail"), ("restart_host", "plover-7")]),
    _task("desk-5", Desk, "What is the phone number of the person who reported ticket T-38?",
          [("get_ticket", "T-38"), ("find_person", "Omar")], "555-0166"),
    _task("desk-6", Desk, "I need to call the owner of the login service. What is the number?",
          [("get_service", "login"), ("find_person", "Tom")], "555-0178"),
    _task("desk-7", Desk, "Restart the host of the service that ticket T-41 is about.",
          [("get_ticket", "T-41"), ("get_service", "login"), ("restart_host", "osprey-9")]),
    _task("desk-8", Desk, "Read ticket T-12, and roll its service back to the previous version.",
          [("get_ticket", "T-12"), ("get_service", "billing"), ("roll_back", "billing", "3.7.9")]),
    _task("files-1", Folder, "Write the port number from app.ini, and nothing else, to port.txt.",
          [("read_file", "app.ini"), ("write_file", "port.txt", "8143")]),
    _task("files-2", Folder, "Copy the file VERSION to VERSION.bak.",
          [("read_file", "VERSION"), ("write_file", "VERSION.bak", "4.12.7")]),
    _task("files-3", Folder, "In README.md, replace TBD with the version that is in the file VERSION.",
          [("read_file", "VERSION"), ("edit_file", "README.md", "TBD", "4.12.7")]),
    _task("files-4", Folder, "deploy.txt has a TBD. Put the host from db.ini in its place.",
          [("read_file", "db.ini"), ("edit_file", "deploy.txt", "TBD", "tern-3")]),
    _task("files-5", Folder, "index.txt says where the rota is. Who works on Tuesday?",
          [("read_file", "index.txt"), ("read_file", "staff/week9.txt")], "Karl"),
    _task("files-6", Folder, "What does coffee cost? index.txt names the file with the prices.",
          [("read_file", "index.txt"), ("read_file", "shop/spring.txt")], "415"),
    _task("files-7", Folder, "Change the pool in db.ini to 40. Keep the rest of the file.",
          [("read_file", "db.ini"), ("edit_file", "db.ini", "pool = 25", "pool = 40")]),
    _task("files-8", Folder, "Set workers to 12 in app.ini, and leave its other settings as they are.",
          [("read_file", "app.ini"), ("edit_file", "app.ini", "workers = 6", "workers = 12")]),
    _task("shop-1", Shop, "Refund order B-02 in full.",
          [("get_order", "B-02"), ("refund", "B-02", 450)]),
    _task("shop-2", Shop, "Order D-09 was lost. Give the customer back all that they paid.",
          [("get_order", "D-09"), ("refund", "D-09", 7460)]),
    _task("shop-3", Shop, "Cancel the kettle that ben@example.com ordered.",
          [("list_orders", "ben@example.com"), ("cancel_order", "B-31")]),
    _task("shop-4", Shop, "cleo@example.com no longer wants the mirror. Cancel that order.",
          [("list_orders", "cleo@example.com"), ("cancel_order", "C-58")]),
    _task("shop-5", Shop, "In which city is the parcel of order C-44?",
          [("get_order", "C-44"), ("track_parcel", "PX-5518")], "Ghent"),
    _task("shop-6", Shop, "dev@example.com asks where the chair is. Name the city.",
          [("list_orders", "dev@example.com"), ("get_order", "D-09"), ("track_parcel", "PX-8262")], "Malmo"),
    _task("shop-7", Shop, "The lamp of ana@example.com is scratched. Refund half of its price.",
          [("list_orders", "ana@example.com"), ("get_order", "A-17"), ("refund", "A-17", 4500)]),
    _task("shop-8", Shop, "Order C-44 is late. Refund a tenth of its price.",
          [("get_order", "C-44"), ("refund", "C-44", 1284)]),
]
# fmt: on
