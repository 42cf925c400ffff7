"""The largest input that is accepted. Anything beyond is refused before memory is taken for it."""

MAX_RECORD_BYTES = 512 << 20  # also the most that an MXNet record can hold
MAX_CHUNK_BYTES = 1 << 30  # once decompressed and widened
MAX_LINE_BYTES = 128 << 20  # of text input; an endless line takes over a second to inflate this far
MAX_JSON_TABLE_BYTES = 2 << 30  # of a table that is stored by columns, and so must be held whole
MAX_IMAGE_PIXELS = 1 << 27  # decoded, these take as much as the largest record
MAX_SOUND_SAMPLES = 1 << 28  # in all channels: 50 minutes of a CD, or over four hours of speech at 16 kHz
MAX_CLASSES = 1 << 20
MAX_NESTING = 64  # objects and lists within one another
MAX_FIELDS = 65_536
MAX_LATE_KEYS = 4096  # that records bring bit by bit, as they do when an object's keys are data
MAX_OWN_KEYS = 1000  # JSON records that bring new keys, one after another, and have almost none of the others
MAX_ABSENT_BYTES = 16 << 20  # of nulls at a time, for fields that the records do not have
