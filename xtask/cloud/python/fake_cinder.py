"""Storage that holds no bytes."""

from typing import Any

from cinder.volume.driver import VolumeDriver


class Storage(VolumeDriver):
    def get_volume_stats(self, refresh: bool = False) -> dict[str, Any]:
        names = ("volume_backend_name", "vendor_name", "driver_version", "storage_protocol")
        space = {"total_capacity_gb": 10**6, "free_capacity_gb": 10**6, "reserved_percentage": 0}
        return dict.fromkeys(names, "fake") | space

    def clone_image(self, *_: Any, **__: Any) -> tuple[None, bool]:
        """Claiming success keeps Cinder from copying the image over iSCSI."""
        return None, True

    def initialize_connection(self, *_: Any, **__: Any) -> dict[str, Any]:
        return {"driver_volume_type": "fake", "data": {}}

    def succeed(self, *_: Any, **__: Any) -> None:
        pass

    check_for_setup_error = create_volume = delete_volume = succeed
    create_export = ensure_export = remove_export = terminate_connection = succeed
