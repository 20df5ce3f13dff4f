"""Java, Redis and Kafka's jars: taken from the PATH if installed, else fetched once into the user's cache."""

import asyncio
import functools
import hashlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import platformdirs
from filelock import FileLock

from stream_nb.errors import Unavailable

POM = Path(__file__).with_name("pom.xml")
KAFKA_RELEASES = {"2.8": "2.8.2", "3.6": "3.6.2", "4.4": "4.4.0"}
SYSTEM_TRUST_STORES = (Path("/etc/ssl/certs/java/cacerts"), Path("/etc/pki/ca-trust/extracted/java/cacerts"))


@functools.cache
def redis_server() -> Path:
    installed = on_path("redis-server", "--version", r"v=(\d+)", oldest=7)
    return installed or from_conda_forge("redis", "Redis", "redis-server >=7,<9") / "bin/redis-server"


@functools.cache
def java() -> Path:
    installed = on_path("java", "-version", r'version "(\d+)', oldest=17)
    return installed or from_conda_forge("java", "Java", "openjdk 21.*") / "lib/jvm/bin/java"


def kafka_classpath(version: str) -> str:
    """Return the class path of a version that KAFKA_RELEASES lists."""
    release, edition = KAFKA_RELEASES[version], hashlib.sha256(POM.read_bytes()).hexdigest()[:8]
    directory = fetched_once(f"kafka-{release}-{edition}", functools.partial(_copy_kafka_jars, release))
    return str(directory / "libs" / "*")


def on_path(program: str, version_flag: str, version_pattern: str, oldest: int) -> Path | None:
    if not (path := shutil.which(program)):
        return None
    answer = subprocess.run([path, version_flag], capture_output=True, text=True, errors="replace")
    version = re.search(version_pattern, answer.stdout + answer.stderr)
    return Path(path).absolute() if version and int(version[1]) >= oldest else None


def _cache() -> Path:
    return platformdirs.user_cache_path("stream-nb")


def fetched_once(name: str, fetch: Callable[[Path], None]) -> Path:
    """Return the cache directory `name`, which `fetch` fills on first use."""
    target = _cache() / name
    finished = target / ".finished"  # a marker instead of a rename, since installed conda packages cannot be moved
    if finished.exists():
        return target
    try:
        _cache().mkdir(parents=True, exist_ok=True)
        with FileLock(_cache() / f"{name}.lock"):
            if not finished.exists():
                shutil.rmtree(target, ignore_errors=True)
                target.mkdir()
                fetch(target)
                finished.touch()
    except OSError as error:
        raise Unavailable(f"cannot write to {_cache()}: {error}. Set XDG_CACHE_HOME to another place") from None
    return target


def _announce(what: str) -> None:
    print(f"Fetching {what} into {_cache()} (first run only) ...", file=sys.stderr, flush=True)


def from_conda_forge(name: str, title: str, package: str, without_dependencies: bool = False) -> Path:
    def fetch(target: Path) -> None:
        _announce(f"{title} from conda-forge")
        try:
            asyncio.run(_install(package, target, without_dependencies))
        except Exception as error:  # rattler's errors share no base class
            cause = " ".join(str(error).split())[:300]
            raise Unavailable(f"cannot fetch {title}: {cause}. Check the network, or put it on the PATH") from None

    return fetched_once(name, fetch)


async def _install(package: str, target: Path, without_dependencies: bool) -> None:
    import rattler

    downloads = target / ".downloads"
    records = await rattler.solve(
        ["conda-forge"],
        [package],
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    if without_dependencies:
        records = [record for record in records if rattler.MatchSpec(package).matches(record)]
    await rattler.install(records, target, cache_dir=downloads / "packages", show_progress=sys.stderr.isatty())
    shutil.rmtree(downloads)


def _copy_kafka_jars(release: str, target: Path) -> None:
    environment = dict(os.environ)
    if java().is_relative_to(_cache()):
        environment["JAVA_HOME"] = str(java().parents[1])
        # This Java brings its own certificates, which lack any private authority that the system trusts.
        if store := next((store for store in SYSTEM_TRUST_STORES if store.exists()), None):
            environment["MAVEN_OPTS"] = f"-Djavax.net.ssl.trustStore={store} {environment.get('MAVEN_OPTS', '')}"
    # Maven's conda package depends on Java, and we have one already.
    maven = (
        shutil.which("mvn") or from_conda_forge("maven", "Maven", "maven 3.*", without_dependencies=True) / "bin/mvn"
    )
    _announce(f"Apache Kafka {release} from Maven Central")
    shutil.copy(POM, target)
    log = target / "maven.log"
    with log.open("wb") as output:
        options = f"-Dkafka.version={release}", "-Dmaven.repo.local=repository", "-DoutputDirectory=libs"
        command = [maven, "--batch-mode", *options, "dependency:copy-dependencies"]
        outcome = subprocess.run(command, cwd=target, env=environment, stdout=output, stderr=output)
    if outcome.returncode:
        raise Unavailable(f"Maven could not fetch Kafka. Check the network and try again; the details are in {log}")
    shutil.rmtree(target / "repository")
