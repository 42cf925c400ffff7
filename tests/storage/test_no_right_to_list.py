"""Writing to S3 without `s3:ListBucket`, where a name that is free gives 403."""

import pytest

import recordkit as rk
from recordkit.conversion.ownership import Ownership
from recordkit.conversion.shard_folder import ShardFolder
from recordkit.conversion.unlisted_folder import UnlistedFolder
from recordkit.errors import StorageError
from recordkit.storage import Storage, base_name
from tests.storage.servers import Gateway
from tests.storage.test_object_stores import SMALL, read, write
from tests.storage.test_s3 import RECORDS, stored_ids


@pytest.fixture(scope="module")
def unlisting(s3_options):
    """These are the storage options of a user who may do all but list."""

    def refuse(method, path, _):
        is_hidden = "list-type" in path or (method in ("HEAD", "GET") and not is_object(f"s3:/{path}"))
        return (403, "AccessDenied") if is_hidden else None

    def is_object(url):
        return Storage(s3_options).exists(url) and not Storage(s3_options).is_folder(url)

    with Gateway(s3_options["endpoint_url"]) as server:
        server.refuse = refuse
        yield {"endpoint_url": server.url}


def convert(records, folder, options, **more):
    return rk.convert(records, folder, shard_size="4KB", storage_options=options, **more)


def names_in(folder, options):
    return [base_name(path) for path in Storage(options).list(folder)]


def test_a_file_is_written_and_guarded(unlisting, s3_folder):
    url = f"{s3_folder}/a.rio"
    second = Storage(unlisting).create(url)
    rk.convert(RECORDS, url, storage_options=unlisting)
    with pytest.raises(FileExistsError):
        second.commit()
    assert stored_ids(url, unlisting) == list(range(100))


def test_a_new_folder_is_written_and_never_replaced(unlisting, s3_options, s3_folder):
    shards = [base_name(path) for path in convert(RECORDS, s3_folder, unlisting).files]
    with pytest.raises(FileExistsError, match=r"already exists.*s3:ListBucket"):
        convert(RECORDS[:5], s3_folder, unlisting, overwrite=True)
    assert len(shards) > 1 and names_in(s3_folder, s3_options) == [*shards, "recordkit-manifest.json"]
    assert stored_ids(s3_folder, s3_options) == list(range(100))


def test_a_failure_removes_all_that_the_run_wrote_and_nothing_else(unlisting, s3_options, s3_folder):
    write(Storage(s3_options), stranger := f"{s3_folder}/part-00001.shard.rec", SMALL)
    with pytest.raises(FileExistsError, match="part-00001"):
        convert([{"record": bytes(1000)}] * 20, s3_folder, unlisting, format="mxnet")
    assert Storage(s3_options).list(s3_folder) == [stranger] and read(Storage(s3_options), stranger) == SMALL


@pytest.mark.parametrize(("first_lists", "second_lists"), [(False, False), (False, True), (True, False)])
def test_a_second_run_is_refused(unlisting, s3_options, s3_folder, first_lists, second_lists):
    def records():
        yield from RECORDS
        with pytest.raises(StorageError, match="another run"):
            convert(RECORDS[:5], s3_folder, s3_options if second_lists else unlisting, overwrite=True)

    convert(records(), s3_folder, s3_options if first_lists else unlisting)
    assert stored_ids(s3_folder, s3_options) == list(range(100))


def test_a_run_that_has_looked_for_others_gives_way_to_one_that_could_not(unlisting, s3_options, s3_folder):
    with Ownership(Storage(s3_options), s3_folder) as seeing:
        surveyed = ShardFolder(seeing, overwrite=True)
        with Ownership(Storage(unlisting), s3_folder, must_list=False) as unseeing, UnlistedFolder(unseeing):
            with pytest.raises(FileExistsError), surveyed:
                pass
            with pytest.raises(StorageError, match="held by another run"):
                ShardFolder(seeing, overwrite=True)
    assert names_in(s3_folder, s3_options) == []
