"""A URL in KServe's --model_dir."""

from engine.storage.stored_models import answer, copies, reader
from harness import launch


def test_it_is_fetched_served_under_the_services_name_and_removed(bucket, downloads):
    bucket.put(reader("shop/7", 3))
    flags = ("--model_name=triple", "--host=127.0.0.1", "--http_port=0", "--grpc_port=0")
    late = {"MODEL_INIT_MODE": "async"}
    with launch("container", f"--model_dir={bucket.url}/shop/7", *flags, env=late) as server:
        assert answer(server, "triple") == 3
        assert copies(downloads)
    assert not copies(downloads)
