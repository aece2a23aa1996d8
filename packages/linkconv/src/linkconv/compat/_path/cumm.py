"""What `import cumm` finds in a process started after `linkconv.compat.install()`. It replaces itself."""

from linkconv.compat._aliases import register

register()
