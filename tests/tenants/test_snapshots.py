import pytest

from reprieve import NotFound, UsageError
from tests.tenants.conftest import as_tenant

pytestmark = pytest.mark.anyio


async def test_a_snapshot_is_its_tenants_alone(trusted, blue, green, tmp_path):
    (tmp_path / "app").mkdir()
    blues, nobodys = [await trusted.upload_folder(tmp_path / "app", tenant=each) for each in ("blue", None)]
    for stranger, id in ((green, blues), (as_tenant(trusted, None), blues), (blue, nobodys)):
        with pytest.raises(NotFound):
            await stranger.download_snapshot(id, tmp_path / "taken")
        with pytest.raises(NotFound):
            await stranger.delete_snapshot(id)
    with pytest.raises(UsageError, match="the token says whose"):
        await green.upload_folder(tmp_path / "app", tenant="blue")
    await blue.download_snapshot(blues, tmp_path / "own")
    await trusted.delete_snapshot(blues)
