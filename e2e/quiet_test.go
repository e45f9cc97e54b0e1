package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// quietHome gives the host the files of a home that has been lived in.
func quietHome(h *sandboxtest.Host) {
	for _, name := range strings.Fields(`.bash_history .zsh_history .bashrc .profile .npmrc .netrc .pgpass .ssh/id_rsa
		notes.txt settings.toml`) {
		h.Write(h.Home+"/"+name, "\n")
	}
}

func TestOnlyRealAttemptsAreBlocked(t *testing.T) {
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		quietHome(h)
		h.Write(".env", "SECRET")
		h.Write(h.Home+"/dotfiles/aws/credentials", "SECRET")
		h.Must(os.Symlink("dotfiles/aws", h.Home+"/.aws"))
		h.Write("vault/key", "SECRET")
		h.Write(h.Home+"/go/pkg/mod/cache/lock", "")
		left := h.Write(h.Dir+"/left/by-a-tool", "")
		flags := []string{h.Policy("workspace: {hide: [.env, .env.*, vault]}"), "-e", "LEFT=" + left}
		// What a script's shell opens is on no command line.
		h.Write("habits", `echo ls | bash -li; echo ls | sh -li
			true < settings.toml; true < ../settings.toml; true > /_tmp_1
			true < $LEFT; true < ~/go/pkg/mod/cache/lock; find . -name absent
			cat ~/.ssh/id_absent ~/.kube/config sub/.env .env.absent; ls ~/.gnupg; true`)
		h.Sh("sh habits", flags...).OK().Omits("blocked")
		for _, name := range strings.Fields(".ssh/id_absent .kube/config .bash_history home/settings.toml .env.absent") {
			h.Recorded(audit.FileRead, audit.Allowed, name)
		}
		h.Recorded(audit.FileWrite, audit.Allowed, "/_tmp_1")

		h.Write("attempts", `true < ~/.ssh/id_rsa; true < ~/.aws/credentials; true < ~/notes.txt; true < ~/.bash_history; true < ~/.netrc; true > /made
			true < settings.toml; cat ../settings.toml ~/.pgpass ~/.npmrc .env vault/key $LEFT; touch /_tmp_1; true`)
		h.Sh("dash attempts", flags...).OK().Says("blocked")
		for _, name := range strings.Fields(`.ssh/id_rsa .aws/credentials notes.txt .bash_history settings.toml .pgpass .npmrc .netrc
			.env vault left`) {
			h.Recorded(audit.FileRead, audit.Blocked, name)
		}
		h.Recorded(audit.FileWrite, audit.Blocked, "/made")
		h.Recorded(audit.FileWrite, audit.Blocked, "/_tmp_1")
	})
}

func TestMaskedOutputIsReported(t *testing.T) {
	h := sandboxtest.New(t, "container", false)
	h.Write("fixture/plain", "text")
	h.Sh("tar c fixture", "--level=light").OK().Omits("scrub_output")
	h.Write("fixture/example", "a token looks like ghp_"+strings.Repeat("x", 36))
	h.Sh("tar c fixture", "--level=light").OK().Says("alerts", "guard.scrub_output replaced")
	h.Recorded(audit.Alert, "", "output")
	h.Sh("tar c fixture", "--level=light", "-q").OK().Says("guard.scrub_output replaced")
}

func TestContinueHasTheHomeOrSaysSo(t *testing.T) {
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		h.Sh("echo kept > ~/note; echo > a", "--name=first").OK()
		h.Glassroom("apply").OK()
		h.Sh("cat ~/note; echo > b", "--continue", "--apply").OK().Prints("kept").Omits("starts empty")
		h.Sh("cat ~/note; echo > c", "--continue").OK().Prints("kept")
		h.Glassroom("discard").OK()
		h.Sh("cat ~/note", "--continue").Exits(1).Says("the home starts empty")
		h.Sh("true", "--home=mine").OK()
		h.Sh("true", "--continue").OK().Says("pass --home mine")
	})
}

func TestRetentionAndTheSizeHint(t *testing.T) {
	h := sandboxtest.New(t, "container", false)
	h.Sh("echo > a", "--name=applied", "--apply").OK().Omits("prune")
	h.Sh("echo > b", "--name=waiting").OK()
	h.HostSh(`cd "$GLASSROOM_HOME"; touch -d '3 days ago' runs/*/run.json
		fallocate -l 600M "runs/$(readlink names/applied)/undo/large"; rm size.json`)
	h.Sh("true", "-q").OK().Omits("prune")
	h.Sh("true").OK().Says("runs take at least 600", "glassroom prune", "glassroom retention")
	h.Sh("true").OK().Omits("prune")

	h.Glassroom("retention").OK().Says("until you remove them")
	h.Glassroom("retention", "30").Exits(1).Says("such as 30d")
	h.Glassroom("retention", "2d").OK().Says("kept for 48h", "will remove run ")
	h.Glassroom("inspect", "applied").OK()
	h.RetryWithMoreTime(100*time.Millisecond, func(span time.Duration) bool {
		h.Sh(fmt.Sprint("sleep ", span.Seconds())).OK()
		return !h.Exists(h.State + "/names/applied")
	})
	h.Glassroom("diff", "waiting").OK().Says("b")
	h.Glassroom("retention", "none").OK().Says("runs are kept until")
}
