"""What `lowland check` adds to a process. Its interface is that command and its report; these modules are internal."""
