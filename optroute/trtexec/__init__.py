"""trtexec's tuning command line and cache, as an ordinary study."""
