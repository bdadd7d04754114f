"""The SQL store: SQLite by default, PostgreSQL by URL. Its methods block, so async code calls them in a thread."""

from .audit import Audit
from .batches import StoredBatches
from .claims import Claims
from .commands import Commands
from .database import Database
from .deliveries import Deliveries
from .events import Events
from .folders import Folders
from .ledger.reading import Ledger
from .memories import Memories
from .objects import Objects
from .pools import Pools
from .projects import Projects
from .rates import Rates
from .runs import Runs
from .schedules import StoredSchedules
from .seals import Seals
from .snapshots import Snapshots
from .threads import Threads
from .tokens import StoredTokens
from .triggers import StoredTriggers
from .workers import Workers


class Store:
    def __init__(self, url: str | None = None) -> None:
        """Open the store at `url`, else at `PERDURE_STORE`, else in the home folder, and bring it up to date."""
        self.database = Database(url)
        self.objects = Objects(self.database)
        self.commands = Commands(self.database)
        self.runs = Runs(self.database, self.objects, self.commands)
        self.seals = Seals(self.database)
        self.claims = Claims(self.database)
        self.ledger = Ledger(self.database, self.objects)
        self.snapshots = Snapshots(self.database)
        self.folders = Folders(self.database)
        self.projects = Projects(self.database)
        self.rates = Rates(self.database)
        self.workers = Workers(self.database)
        self.events = Events(self.database)
        self.pools = Pools(self.database)
        self.memories = Memories(self.database)
        self.schedules = StoredSchedules(self.database)
        self.deliveries = Deliveries(self.database)
        self.triggers = StoredTriggers(self.database, self.deliveries)
        self.threads = Threads(self.database)
        self.batches = StoredBatches(self.database)
        self.audit = Audit(self.database)
        self.tokens = StoredTokens(self.database)

    def close(self) -> None:
        self.database.close()
