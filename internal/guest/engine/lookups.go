package engine

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/wire/docker"
)

// stopLookups keeps dockerd from looking up each registry's name, which it does only to see whether that is on loopback.
// All its requests go to the proxy, and the lookups would be recorded as blocked. Containers have their own settings.
func stopLookups() error {
	const usual, own = "/etc/nsswitch.conf", docker.Config + "/nsswitch.conf"
	if err := os.WriteFile(own, []byte("passwd: files\ngroup: files\nhosts: files\n"), 0o644); err != nil {
		return err
	}
	if err := unix.Mount(own, usual, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("mounting %s: %w", usual, err)
	}
	return nil
}
