package e2e

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/authoring/export"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

func TestExportListsItsGapsAndKeepsSecrets(t *testing.T) {
	h := sandboxtest.New(t, "gvisor", false)
	h.Env = append(h.Env, "TOKEN=a-made-up-value")
	for format, holds := range map[string]string{
		"docker": "--network none", "seccomp": "SCMP_ACT_ERRNO", "apparmor": "profile job ", "kubernetes": "runtimeClassName: gvisor",
	} {
		args := []string{"policy", "export", format, "--name=job", "--allow=api.test", "--secret=TOKEN@api.test"}
		text := h.Glassroom(args...).OK().Says(holds, "cannot express", "NOT ENFORCED").Omits("a-made-up-value").Stdout
		var result export.Result
		h.Must(json.Unmarshal([]byte(h.Glassroom(append(args, "--json")...).OK().Stdout), &result))
		closed := slices.ContainsFunc(result.Gaps, func(gap export.Gap) bool { return gap.Key == "network.allow" && gap.Tighter })
		if result.Text != text || closed == (format == "seccomp") {
			t.Errorf("%s: %+v", format, result)
		}
	}
	h.Glassroom("policy", "export", "docker", "-e", "TOKEN").Exits(1).Omits("a-made-up-value")
	h.Glassroom("policy", "export", "dokcer").Exits(1).Says(`did you mean "docker"?`)
}

func TestJailLabelThatCannotBeApplied(t *testing.T) {
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		for key, label := range map[string]string{"apparmor": "glassroom-no-such-profile", "selinux": "system_u:system_r:glassroom_no_such_t:s0"} {
			file := h.Policy("jail: {" + key + `: "` + label + `"}`)
			h.Glassroom("policy", "show", file).OK().Says(label)
			h.Sh("echo started", file).Exits(125).Prints("").Says(label, "cannot be applied")
		}
		h.Sh("echo started").OK().Prints("started")
	})
}
