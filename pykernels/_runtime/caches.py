"""The size of the CPU's last cache."""

USUAL = 32 << 20
MOST = 48 << 20  # a larger one is shared by so many cores that one cannot count on more of it


def last_cache_size() -> int:
    """In bytes. sysconf is not used: on AMD it adds up the caches of all chiplets."""
    try:
        with open("/sys/devices/system/cpu/cpu0/cache/index3/size") as file:
            return min(int(file.read().rstrip("K\n")) << 10, MOST)
    except (OSError, ValueError):
        return USUAL
