//go:build integration

package e2e

import (
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// In a mount namespace of the test's own, a plain file stands in for the setting.
// A user with no mapping is then refused a user namespace, as under the restriction.
func TestDoctorPrintsTheProfileForUbuntu(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	binary := sandboxtest.Binary(t)
	under := func(setting string, args ...string) sandboxtest.Result {
		const script = `mount -t tmpfs none /proc/sys/kernel; echo $0 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns; exec unshare -U "$@"`
		return h.Start(h.Command("unshare", append([]string{"-rm", "sh", "-ec", script, setting, binary}, args...)...)).Wait()
	}
	profile := []string{"abi <abi/4.0>,", `profile glassroom "` + binary + `" flags=(unconfined) {`, "userns,", "apparmor_parser -r /etc/apparmor.d/glassroom"}
	under("1", "doctor").Exits(1).Says("failed   user namespaces").Says(profile...)
	under("1", "run", "--", "echo", "started").Exits(125).Prints("").Says(profile...)
	under("0", "doctor").Exits(1).Says("failed   user namespaces").Omits("userns,")
}
