"""What the shell guard knows about programs and places, as data."""

import re

DELETES = "it deletes recursively, in bulk or by force"
DESTRUCTIVE_GIT = "it can discard work in git"
DESTRUCTIVE_SQL = "it can destroy data in a database"
RUNS_DOWNLOAD = "it runs a download"
EDITS_SYSTEM = "it changes system or SSH files"
PRIVILEGE = "it uses or grants privilege"
MANAGES_MACHINE = "it manages the machine, its services or a cluster"
UNREADABLE = "it cannot be parsed"
HIDDEN = "what it runs is only known when it runs"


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
    **dict.fromkeys(_names("nohup setsid command builtin busybox chroot taskset caffeinate"), frozenset()),
}
"""Programs that run another, each with its options that take a value."""
WRAPPERS_WITH_OPERAND = _names("timeout flock chroot taskset ssh")
WRAPPERS_OF_TEXT = _names("watch parallel ssh")
WRAPPERS_IN_BULK = _names("xargs parallel")

READERS = _names(
    "[ ack ag awk base64 basename bc cal cat cd cksum cmp column comm cut date df diff dig dirname du echo egrep "
    "expr false fd fgrep file find fold free getent grep head hexdump host hostname id jq join less locate ls lsof "
    "md5sum more nl nproc od paste pgrep printenv printf ps pstree pwd readlink realpath rev rg sed seq sha1sum "
    "sha256sum sleep sort stat strings tac tail test tr tree true type uname uniq uptime w wc whereis which who "
    "whoami xxd zcat zgrep"
)
READING_GIT = _names("blame cat-file describe diff grep log ls-files rev-parse shortlog show status")
WRITE_TO_LAST = _names("cp install ln rsync scp")
WRITE_TO_ALL = _names("chattr chgrp chmod chown ed mkdir mv patch rm rmdir setfacl shred tee touch truncate unlink")
DISK_WIPERS = re.compile(r"mkfs(\..+)?|mke2fs|mkswap|wipefs|blkdiscard|shred|sgdisk|newfs.*")
SHUTDOWNS = _names("shutdown reboot halt poweroff kexec")
ADMINISTRATION = _names(
    "adduser chpasswd chsh deluser fdisk groupadd groupdel insmod iptables killall modprobe nft parted passwd pkill "
    "rmmod sfdisk swapoff ufw umount useradd userdel usermod visudo"
)
DATABASE_CLIENTS = _names("psql mysql mariadb sqlite3 sqlite duckdb sqlcmd clickhouse-client mongosh mongo redis-cli")
SQL_DESTROYS = re.compile(
    r"\bdrop\s+(table|database|schema|index|view|column|user|role)\b|\btruncate\s+[\w\"`]|\bdelete\s+from\b"
    r"|\bupdate\s+\S+\s+set\b(?![^;]*\bwhere\b)|\bflush(all|db)\b|\.(drop|dropDatabase|deleteMany)\(",
    re.IGNORECASE,
)
CODE_DESTROYS = re.compile(r"rmtree|rmSync|rm_rf?\b|\brm\s+-\w*[rf]|remove_tree")

RISKY_ARGUMENTS = {
    "git": (
        DESTRUCTIVE_GIT,
        r"^(reset .*--hard|clean (?!.*(-\w*n|--dry-run))|push .*(--force|--delete|--mirror|(?<= )(-\w*[fd]\b|[+:]\S))"
        r"|branch .*(-\w*[DMf]\b|--force)|(checkout|switch) .*((?<= )(--|\.|-f) |--force|--discard)"
        r"|restore (?!--staged)|stash (drop|clear)|filter-(branch|repo)|reflog (expire|delete)|update-ref .*-d"
        r"|gc .*--prune|rm .*(?<= )(-\w*[rf]|--force)|worktree remove .*(-f|--force))",
    ),
    "rsync": (DELETES, r"--del|--remove-source-files"),
    "shred": (DELETES, r""),
    "dropdb": (DESTRUCTIVE_SQL, r""),
    "mysqladmin": (DESTRUCTIVE_SQL, r"\bdrop\b"),
    "crontab": (EDITS_SYSTEM, r"^(?!.*-l\b)"),
    "chmod": (PRIVILEGE, r"^(-\w+ )*([ugoa]*[+=]\w*s|[2467][0-7]{3} )|-\w*R.* 0?777 |0?777 .*-\w*R"),
    "setcap": (PRIVILEGE, r""),
    "systemctl": (MANAGES_MACHINE, r"\b(stop|restart|disable|mask|kill|isolate)\b"),
    "service": (MANAGES_MACHINE, r"\b(stop|restart)\b"),
    "docker": (MANAGES_MACHINE, r"\b(prune|rmi?|kill)\b|\bdown .*-v|--privileged"),
    "kubectl": (MANAGES_MACHINE, r"\b(delete|drain)\b"),
    "terraform": (MANAGES_MACHINE, r"\bdestroy\b"),
    "aws": (DELETES, r"^s3 (rb|rm .*--recursive)"),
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
