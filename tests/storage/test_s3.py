"""What S3 and its likes refuse, played by a gateway before a real S3 server."""

import numpy as np
import pytest

import recordkit as rk
from recordkit.errors import RecordKitWarning, StorageError, UsageError
from recordkit.storage import Storage, network, s3, s3_upload
from tests.builders import flat, ids, record, write_records
from tests.storage.servers import Gateway
from tests.storage.test_object_stores import LARGE, SMALL, read, write

RECORDS = [record(n) for n in range(100)]


@pytest.fixture(scope="module")
def running_gateway(s3_options):
    with Gateway(s3_options["endpoint_url"]) as server:
        server.options = {"endpoint_url": server.url}
        yield server


@pytest.fixture
def gateway(running_gateway, monkeypatch):
    monkeypatch.setattr(s3_upload, "PART_BYTES", 5 << 20)
    running_gateway.requests, running_gateway.refuse = [], lambda *_: None
    return running_gateway


def stored_ids(url, options):
    return flat(ids(rk.open(url, storage_options=options).stream(batch_size=64)))


@pytest.mark.parametrize("refusal", [(400, "RequestTimeout"), (400, "BadDigest"), (409, "ConditionalRequestConflict")])
def test_an_error_that_asks_for_another_attempt_gets_it(gateway, s3_folder, refusal):
    refusals = [refusal] * 2
    gateway.refuse = lambda method, *_: refusals.pop() if method == "PUT" and refusals else None
    write(Storage(gateway.options), f"{s3_folder}/a", SMALL)
    assert not refusals and read(Storage(gateway.options), f"{s3_folder}/a") == SMALL


def test_an_error_that_will_not_pass_gets_one_attempt(gateway, s3_folder):
    gateway.refuse = lambda method, *_: (400, "InvalidArgument") if method == "PUT" else None
    with pytest.raises(StorageError, match="cannot be written"):
        write(Storage(gateway.options), f"{s3_folder}/a", SMALL)
    assert sum(request.startswith("PUT") for request, _ in gateway.requests) == 1


def test_a_sharded_conversion_outlasts_an_outage_as_a_shard_is_begun(gateway, s3_folder, tmp_path):
    outage = [(503, "ServiceUnavailable")] * (network.PATIENT_ATTEMPTS - 1)
    gateway.refuse = lambda _, path, __: outage.pop() if outage and "00001" in path else None
    source = write_records(tmp_path / "a.rio", RECORDS)
    rk.convert(source, s3_folder, shard_size="4KB", storage_options=gateway.options)
    assert not outage and stored_ids(s3_folder, gateway.options) == list(range(100))


def test_a_version_is_read_and_never_written(gateway):
    system = Storage(gateway.options)._locate("s3://versions")[0].system
    system.call_s3("create_bucket", Bucket="versions")
    system.call_s3("put_bucket_versioning", Bucket="versions", VersioningConfiguration={"Status": "Enabled"})
    write_records("s3://versions/a.rio", RECORDS, storage_options=gateway.options)
    url = f"s3://versions/a.rio?versionId={system.info('versions/a.rio')['VersionId']}"
    write(Storage(gateway.options), "s3://versions/a.rio", SMALL, overwrite=True)
    assert stored_ids(url, gateway.options) == list(range(100))
    Storage(gateway.options).remove("s3://versions/a.rio")
    assert rk.convert(url, "s3://versions/b.rio", storage_options=gateway.options).records == 100
    with pytest.raises(UsageError, match="Leave out"):
        write(Storage(gateway.options), url, SMALL, overwrite=True)


def test_a_requester_says_in_every_request_that_it_pays(gateway, s3_folder):
    storage = Storage(gateway.options | {"requester_pays": True})
    write(storage, f"{s3_folder}/a", LARGE)
    storage.rename(f"{s3_folder}/a", f"{s3_folder}/b")
    assert storage.open(*storage.list(s3_folder)).read(0, 9) == LARGE[:9]
    assert {headers["x-amz-request-payer"] for _, headers in gateway.requests} == {"requester"}


def test_a_store_that_knows_no_conditions_is_written_and_keeps_what_it_has(gateway, s3_folder):
    gateway.refuse = lambda _, __, headers: (501, "NotImplemented") if "If-None-Match" in headers else None
    storage = Storage(gateway.options)
    second = storage.create(f"{s3_folder}/a")
    write(storage, f"{s3_folder}/a", SMALL)
    with pytest.raises(FileExistsError):
        second.commit()
    assert read(storage, f"{s3_folder}/a") == SMALL


def test_a_botocore_that_drops_the_condition_is_named(gateway, s3_folder, monkeypatch):
    monkeypatch.setattr("botocore.__version__", "1.34.162")
    with pytest.warns(RecordKitWarning, match="pip install -U s3fs aiobotocore"):
        write(Storage(gateway.options), f"{s3_folder}/a", SMALL)


def test_parts_are_equal_for_39_gib_and_then_grow_to_hold_the_largest_object():
    sizes = np.array([s3_upload.part_size(number, are_equal=False) for number in range(s3_upload.MOST_PARTS)])
    assert sizes[sizes == sizes[0]].sum() >> 30 == 39 and sizes.sum() > 5 << 40 and sizes.max() <= 5 << 30


def test_parts_stay_equal_where_they_must_and_one_too_many_is_refused_at_once(gateway, s3_folder, monkeypatch):
    assert s3._needs_equal_parts("https://account.eu.r2.cloudflarestorage.com/")
    monkeypatch.setattr(s3_upload, "PART_BYTES", 100)
    monkeypatch.setattr(s3_upload, "MOST_PARTS", 6)
    output = Storage(gateway.options | {"fixed_upload_size": True}).create(f"{s3_folder}/a")
    with pytest.raises(StorageError, match="--shard-size"):
        output.write(bytes(2401))
    assert [headers["Content-Length"] for request, headers in gateway.requests if "partNumber" in request] == [
        "400"
    ] * 6
