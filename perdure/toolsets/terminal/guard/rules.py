"""What the shell guard knows about programs and places, as data."""

import re
from dataclasses import dataclass

DELETES = "it deletes recursively, in bulk or by force"
DESTRUCTIVE_GIT = "it can discard work in git"
DESTRUCTIVE_SQL = "it can destroy data in a database"
RUNS_DOWNLOAD = "it runs a download"
EDITS_SYSTEM = "it changes system or SSH files"
PRIVILEGE = "it uses or grants privilege"
MANAGES_MACHINE = "it manages the machine, its services or a cluster"
UNREADABLE = "it cannot be parsed"
HIDDEN = "what it runs is only known when it runs"
MAY_WIPE = "it could wipe the system or a home folder"
"""One slip from a catastrophe, so no setting lifts it."""
DELETES_A_FILE = "it may delete a file that no snapshot holds"
"""No risk by itself. Only `ask_irreversible` looks into it."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


SHELLS = _names("sh bash zsh dash ksh ash csh tcsh fish")
INTERPRETER = re.compile(r"python[\d.]*|perl|ruby|node|php")
DOWNLOADERS = _names("curl wget fetch http https aria2c nc ncat")
PRIVILEGED = _names("sudo doas su pkexec runuser chroot")

WRAPPERS = {
    "sudo": _names("-u -g -p -C -D -h -R -T -U --user --group --chdir"),
    "doas": _names("-u -C"),
    "pkexec": _names("--user"),
    "env": _names("-u -C --unset --chdir"),
    "nice": _names("-n --adjustment"),
    "ionice": _names("-c -n -p"),
    "timeout": _names("-k -s --signal --kill-after"),
    "xargs": _names("-a -d -E -I -J -L -n -P -s --max-args --max-procs --delimiter --arg-file"),
    "parallel": _names("-j -n -N -I -S --jobs"),
    "watch": _names("-n --interval"),
    "stdbuf": _names("-i -o -e"),
    "time": _names("-f -o"),
    "exec": _names("-a"),
    "flock": _names("-w -E"),
    "ssh": _names("-b -c -D -E -e -F -i -J -L -l -m -O -o -p -R -S -W -w"),
    **dict.fromkeys(_names("nohup setsid command builtin busybox chroot taskset caffeinate cross-env"), frozenset()),
}
"""Programs that run another, each with its options that take a value."""
WRAPPERS_WITH_OPERAND = _names("timeout flock chroot taskset ssh")
WRAPPERS_OF_TEXT = _names("watch parallel ssh")
WRAPPERS_IN_BULK = _names("xargs parallel")


@dataclass(frozen=True)
class Runner:
    """A program that runs a command in an environment or a container, after a verb such as `run`."""

    verbs: frozenset[str]
    valued: frozenset[str] = frozenset()
    """Its options that take a value."""
    groups: frozenset[str] = frozenset()
    """Words that may stand before the verb, as in `docker compose exec`."""
    operands: int = 0
    """How many words, such as a container's name, stand before the command."""
    verb_is_optional: bool = False
    own_verbs: frozenset[str] = frozenset()
    """Verbs that are also programs' names, as in `pnpm rm`."""
    after_dashes: bool = False
    """Whether the command is what follows `--`."""
    is_remote: bool = False
    """Whether the command sees other files than this machine's."""


_PYTHON_VALUED = _names(
    "-C -P -e -p -w --cwd --directory --env --env-file --environment --extra --from --group --index --index-url "
    "--manifest-path --name --no-group --only-group --package --prefix --project --python --spec --with "
    "--with-editable --with-requirements"
)
_NODE_VALUED = _names("-C -F -p --cwd --dir --filter --package --prefix --workspace")
_DOCKER_VALUED = _names(
    "-H -a -c -e -f -h -l -m -p -u -v -w --add-host --ansi --cap-add --cap-drop --config --context --cpus --device "
    "--dns --entrypoint --env --env-file --expose --file --gpus --group-add --host --hostname --index --ipc --label "
    "--link --log-driver --log-level --log-opt --memory --mount --name --net --network --pid --platform --profile "
    "--project-directory --project-name --publish --pull --restart --runtime --security-opt --shm-size --tmpfs "
    "--ulimit --user --userns --volume --volumes-from --workdir"
)
RUNNERS = {
    **dict.fromkeys(
        _names("uv poetry pipenv pdm hatch rye pixi pipx"), Runner(_names("run"), _PYTHON_VALUED, _names("tool"))
    ),
    **dict.fromkeys(_names("conda mamba micromamba"), Runner(_names("run"), _PYTHON_VALUED | {"-n"})),
    "uvx": Runner(frozenset(), _PYTHON_VALUED, verb_is_optional=True),
    "npm": Runner(_names("exec x"), _NODE_VALUED | {"-w"}),
    **dict.fromkeys(_names("npx pnpx bunx"), Runner(frozenset(), _NODE_VALUED, verb_is_optional=True)),
    **dict.fromkeys(
        _names("pnpm yarn bun"),
        Runner(_names("exec dlx x run"), _NODE_VALUED, verb_is_optional=True, own_verbs=_names("rm unlink init")),
    ),
    **dict.fromkeys(_names("bundle rbenv pyenv asdf composer"), Runner(_names("exec"))),
    **dict.fromkeys(_names("mise doppler op devbox"), Runner(_names("exec x run"), after_dashes=True)),
    "dotenv": Runner(_names("run"), _names("-e -f"), verb_is_optional=True),
    "direnv": Runner(_names("exec"), operands=1),
    "git": Runner(_names("foreach"), _names("-C -c"), _names("submodule")),
    **dict.fromkeys(
        _names("docker podman nerdctl docker-compose podman-compose"),
        Runner(_names("exec run"), _DOCKER_VALUED, _names("compose container"), operands=1, is_remote=True),
    ),
    **dict.fromkeys(
        _names("kubectl oc"),
        Runner(
            _names("exec run"),
            _names("-c -n --container --context --kubeconfig --namespace"),
            operands=1,
            after_dashes=True,
            is_remote=True,
        ),
    ),
    "heroku": Runner(_names("run"), _names("-a -r --app --remote"), is_remote=True),
}

READERS = _names(
    "[ ack ag awk base64 basename bc cal cat cd cksum cmp column comm cut date df diff dig dirname du echo egrep "
    "expr false fd fgrep file find fold free getent grep head hexdump host hostname id jq join less locate ls lsof "
    "md5sum more nl nproc od paste pgrep printenv printf ps pstree pwd readlink realpath rev rg sed seq sha1sum "
    "sha256sum sleep sort stat strings tac tail test tr tree true type uname uniq uptime w wc whereis which who "
    "whoami xxd zcat zgrep"
)
SEARCHERS = _names("ack ag egrep fd fgrep find grep locate ls pgrep rg which zgrep")
RECORDING_GIT = set("add am checkout cherry-pick commit init merge mv pull push rebase reset revert rm switch".split())
READING_GIT = _names("blame cat-file describe diff grep log ls-files rev-parse shortlog show status")
WRITE_TO_LAST = _names("cp install ln rsync scp")
WRITE_TO_ALL = _names("chattr chgrp chmod chown ed mkdir mv patch rm rmdir setfacl shred tee touch truncate unlink")
VALUED_OPTIONS = {
    "sed": _names("-e -f --expression --file"),
    "perl": _names("-e -E"),
    "touch": _names("-d -r -t --date --reference"),
    "truncate": _names("-r -s --reference --size"),
    "patch": _names("-i --input"),
    "install": _names("-g -m -o"),
    "rsync": _names("-e --exclude --exclude-from --files-from --include --link-dest"),
    "scp": _names("-F -i -o -P"),
}
"""For programs that write files, the options whose values are not such files."""
GIT_VALUED = _names("-C -c --git-dir --work-tree")
FILE_NAME = re.compile(r"^\.|/$|[*?]|(?<!\d)\.[a-zA-Z]\w*$|\d\.(?!x$)[a-z]+$")
"""What `git checkout` is more likely given as a path than as a branch."""
DISK_WIPERS = re.compile(r"mkfs(\..+)?|mke2fs|mkswap|wipefs|blkdiscard|shred|sgdisk|newfs.*")
SHUTDOWNS = _names("shutdown reboot halt poweroff kexec")
ADMINISTRATION = _names(
    "adduser chpasswd chsh deluser fdisk groupadd groupdel insmod iptables killall modprobe nft parted passwd pkill "
    "rmmod sfdisk swapoff ufw umount useradd userdel usermod visudo"
)
DATABASE_CLIENTS = _names(
    "clickhouse-client cqlsh duckdb litecli mariadb mongo mongosh mycli mysql pgcli psql redis-cli sqlcmd sqlite "
    "sqlite3 usql valkey-cli"
)
SQL_DESTROYS = re.compile(
    r"\bdrop\s+(table|database|schema|index|view|column|user|role)\b|\btruncate\s+[\w\"`]|\bdelete\s+from\b"
    r"|\bupdate\s+\S+\s+set\b(?![^;]*\bwhere\b)|\bflush(all|db)\b|\.(drop|dropDatabase|deleteMany)\(",
    re.IGNORECASE,
)
CODE_DESTROYS = re.compile(r"rmtree|rmSync|rm_rf?\b|\brm\s+-\w*[rf]|remove_tree")

CODE_DELETES = re.compile(r"\bos\.remove\b|\bunlink(Sync)?\b|\bFile\.delete\b")
CODE_LISTS = re.compile(r"\b(r?glob|iglob|walk|listdir|iterdir|scandir|readdir(Sync)?)\b")


def _word(choices: str) -> str:
    """A pattern for a whole argument."""
    return rf"(?<![^ ])({choices}) "


TASK_RUNNERS = _names("make just task npm pnpm yarn bun")
_RESET_TASK = _word(r"(db|database)[:_-](reset|drop|wipe|nuke)|(reset|drop|wipe|nuke)[:_-]?(db|database)")
_DATABASE_RESETS = {
    "alembic flask aerich": _word("downgrade"),
    "manage.py django-admin django": _word("flush|reset_db|reset_schema|migrate .*(?<= )zero"),
    "prisma": _word("migrate reset|--force-reset|--accept-data-loss"),
    "rails rake": _word(
        r"db:(drop|reset|purge|rollback|truncate_all|seed:replant|(schema|structure):load|migrate:(reset|down|redo))\S*"
    ),
    "artisan sail": _word("migrate:(fresh|reset|refresh|rollback)|db:wipe"),
    "console": _word("doctrine:(database|schema):drop|doctrine:fixtures:load"),
    "mix": _word(r"ecto\.(drop|reset|rollback)"),
    "sequelize sequelize-cli": _word(r"db:drop|db:(migrate|seed):undo\S*"),
    "knex": _word("migrate:(rollback|down)"),
    "typeorm mikro-orm": _word("schema:(drop|fresh)|migration:(revert|down|fresh)"),
    "drizzle-kit": _word("push .*--force"),
    "flyway": _word("clean|undo"),
    "liquibase": _word(r"drop-?[aA]ll|rollback(-?[cC]ount)?"),
    "dotnet": _word("ef database (drop|update 0)"),
    "diesel sqlx": _word("(database|db) (reset|drop)|(migration|migrate) (revert|redo)"),
    "goose dbmate migrate": _word("down|down-to|drop|reset|rollback"),
    "supabase": _word("db reset"),
    "heroku": _word("pg:reset"),
    "pg_restore": _word("--clean|-[a-zA-Z]*c[a-zA-Z]*"),
    "mongorestore": _word("--drop"),
    " ".join(TASK_RUNNERS): _RESET_TASK,
}
RISKY_ARGUMENTS = {
    "git": (
        DESTRUCTIVE_GIT,
        r"^(reset .*--hard|clean (?!(.* )?(-[a-zA-Z]*n[a-zA-Z]*|--dry-run) )"
        r"|push .*(--force|--delete|--mirror|--prune|(?<= )(-\w*[fd]\b|[+:]\S))"
        r"|branch .*((?<= )-\w*[DMf]\w* |--force)|(checkout|switch) .*((?<= )(--|\.|-q?fq?) |--force|--discard)"
        r"|restore (?!(.* )?(--staged|-S) )|restore .*(?<= )(--worktree|-\w*W\w*) "
        r"|stash (drop|clear)|filter-(branch|repo)|reflog (expire|delete)|update-ref .*-d|gc .*--prune"
        r"|rm (?!.*--cached ).*(?<= )-\w*r|read-tree .*--reset"
        r"|(rm|checkout-index|worktree remove|submodule (deinit|update)) .*(?<= )(-\w*f|--force))",
    ),
    **{name: (DESTRUCTIVE_SQL, pattern) for names, pattern in _DATABASE_RESETS.items() for name in names.split()},
    **dict.fromkeys(_names("rimraf del-cli"), (DELETES, r"")),
    "rsync": (DELETES, r"--del|--remove-source-files"),
    "shred": (DELETES, r""),
    "dropdb": (DESTRUCTIVE_SQL, r""),
    "mysqladmin": (DESTRUCTIVE_SQL, r"\bdrop\b"),
    "crontab": (EDITS_SYSTEM, r"^(?!.*-l\b)"),
    "chmod": (PRIVILEGE, r"^(-\w+ )*([ugoa]*[+=]\w*s|[2467][0-7]{3} )|-\w*R.* 0?777 |0?777 .*-\w*R"),
    "setcap": (PRIVILEGE, r""),
    "systemctl": (MANAGES_MACHINE, r"\b(stop|restart|disable|mask|kill|isolate)\b"),
    "service": (MANAGES_MACHINE, r"\b(stop|restart)\b"),
    **dict.fromkeys(
        _names("docker podman nerdctl docker-compose podman-compose"),
        (MANAGES_MACHINE, _word(r"prune|rmi?|remove|kill|system reset|down .*(?<= )(-v|--volumes?)|--privileged\S*")),
    ),
    **dict.fromkeys(_names("kubectl oc"), (MANAGES_MACHINE, _word("delete|drain"))),
    "helm": (MANAGES_MACHINE, _word("uninstall|delete")),
    **dict.fromkeys(
        _names("terraform tofu terragrunt pulumi cdk vagrant"), (MANAGES_MACHINE, _word("(apply .*-)?destroy"))
    ),
    "aws": (DELETES, _word(r"s3 (rb|rm .*--recursive|sync .*--delete)|(delete|terminate)-[a-z-]+")),
    **dict.fromkeys(_names("gcloud az"), (DELETES, _word("delete(-batch)?|storage rm"))),
    "gsutil": (DELETES, _word(r"rb|rm .*(-[rR]|\*\S*)|rsync .*-d")),
    "rclone": (DELETES, _word("delete|purge|sync")),
    "gh": (DELETES, r"^(repo|release) delete "),
}
"""For a program, a reason and a pattern over its arguments, each followed by a space."""

DISK = re.compile(r"/dev/(r?disk|[shv]d[a-z]|xvd|nvme|mmcblk|md\d|dm-|mapper/|mem$)")
HARMLESS_DEVICE = re.compile(r"/dev/(null|zero|stdout|stderr|tty|fd/|shm/)")
SYSTEM = re.compile(
    r"/(etc|boot|bin|sbin|lib\w*|usr|sys|proc|dev|System|Library|var/(lib|spool|log))(/|$)"
    r"|.*/\.(ssh(/|$)|(bashrc|bash_profile|profile|zshrc|zprofile)$)"
)
VITAL = re.compile(r"/(etc|boot|bin|sbin|lib\w*|usr(/bin|/lib)?|var|System|root|(home|Users)(/[^/]+)?)?")
FIND_FILTERS = re.compile(r"-(?!(x?type|(min|max)?depth|xdev|mount|delete|print0?|follow)$)[a-z]{2,}")
"""Any test that narrows what `find` finds to less than everything."""

COPIERS = _names("7z cp curl git mkdir npm pip pnpm scp tar unzip uv wget yarn")
"""They make files with old times, and leave their sources where they are."""
LEAVE_FILES = _names(". black eslint flake8 git mypy perdure prettier pylint pyright pytest ruff source tar taplo zip")
"""They only check or format the files that they are given."""
MOVES_FILES = re.compile(
    r"(?<![\w-])(mv|ln|cp|rsync|tar|unzip|mount|move|(rename|(sym|hard)?link)(Sync|_to)?)(?![\w./-])|\bos\.replace\b"
)
"""In a command or in code: it may put files or links where a later delete finds them."""
STEERS_THE_SHELL = _names(
    "alias break builtin command continue coproc enable eval exec getopts hash let mapfile popd pushd read readarray "
    "return shopt trap"
)
STEERING_VARIABLES = re.compile(
    r"IFS|CDPATH|GLOBIGNORE|HOME|PWD|GIT_(DIR|WORK_TREE|INDEX_FILE|CONFIG\w*|\w+_PATHSPECS)"
)
"""After one of these, a word may mean other files than it seems to."""
