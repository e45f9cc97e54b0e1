# No commands.allow, which would stop these programs too.
version: 1
filesystem: {noexec: true}
