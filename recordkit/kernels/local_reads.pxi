# Opening and reading a local file without the GIL.
from libc.errno cimport EINTR, ESTALE, errno
from libc.stdint cimport int64_t, uint8_t, uint64_t
from posix.fcntl cimport O_CLOEXEC, O_NONBLOCK, O_RDONLY, open as open_file
from posix.stat cimport fstat, struct_stat
from posix.unistd cimport close, pread

cdef enum:
    LARGEST_READ = 1 << 30  # macOS refuses more than 2 GiB in one call.


cdef int open_same(const char *path, uint64_t inode, int64_t size) noexcept nogil:
    """Return a descriptor, or minus an errno. That is ESTALE if the file no longer has that inode and size."""
    cdef struct_stat status
    cdef int file, failure
    # Without O_NONBLOCK, a pipe that had taken the file's place would hang the call.
    while (file := open_file(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)) < 0:
        if errno != EINTR:
            return -errno
    if fstat(file, &status) < 0:
        failure = errno
    elif status.st_ino != inode or status.st_size != size:
        failure = ESTALE
    else:
        return file
    close(file)
    return -failure


cdef int read_exactly(int file, int64_t offset, int64_t size, uint8_t *out) noexcept nogil:
    """Return an errno, or 0 on success."""
    cdef int64_t got, done = 0
    while done < size:
        got = pread(file, out + done, min(size - done, <int64_t>LARGEST_READ), offset + done)
        if got > 0:
            done += got
        elif got == 0:
            return ESTALE
        elif errno != EINTR:
            return errno
    return 0
