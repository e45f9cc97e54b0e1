package sandboxtest

import (
	"os"
	"regexp"
	"strings"
)

// Terminal is a window of tmux with bash in it, where a test types as a person does.
type Terminal struct {
	host   *Host
	socket string
}

// Prompt is that of a Terminal's own shell.
const Prompt = "host$ "

// NewTerminal opens one, 120 columns by 40 rows. In its shell, `run` is `glassroom run` with the host's kind of isolation.
func (h *Host) NewTerminal() *Terminal {
	h.T.Helper()
	dir, err := os.MkdirTemp(h.Dir, "tmux")
	h.Must(err)
	h.Must(os.Symlink(h.CLI().Path, dir+"/glassroom"))
	h.Own(dir)
	start := h.Write(dir+"/start", "PATH="+dir+":$PATH PS1='"+Prompt+"'; alias run='glassroom run "+strings.Join(h.KindFlags(), " ")+"'\n")
	t := &Terminal{h, dir + "/socket"}
	h.EndRunsAfter()
	t.tmux("-f", os.DevNull, "new-session", "-d", "-x", "120", "-y", "40", "bash", "--rcfile", start).OK()
	h.T.Cleanup(func() { t.tmux("kill-server") })
	return t.Await(Prompt)
}

// EndRunsAfter ends, with the test, the runs that have outlived what started them.
func (h *Host) EndRunsAfter() {
	h.T.Cleanup(func() {
		for id := range strings.FieldsSeq(h.Glassroom("ls", "-q").Stdout) {
			h.Glassroom("kill", id)
			h.Glassroom("attach", id)
		}
	})
}

func (t *Terminal) tmux(args ...string) Result {
	t.host.T.Helper()
	return t.host.Start(t.host.Command("tmux", append([]string{"-u", "-S", t.socket}, args...)...)).Wait()
}

// Text types a text.
func (t *Terminal) Text(text string) *Terminal {
	t.host.T.Helper()
	return t.Press("-l", "--", text)
}

// Type types a line, and Enter.
func (t *Terminal) Type(line string) *Terminal {
	t.host.T.Helper()
	return t.Text(line).Press("Enter")
}

// Press presses keys, as tmux names them.
func (t *Terminal) Press(keys ...string) *Terminal {
	t.host.T.Helper()
	t.tmux(append([]string{"send-keys"}, keys...)...).OK()
	return t
}

// Screen returns the text that it shows.
func (t *Terminal) Screen() string { return t.tmux("capture-pane", "-p", "-J").OK().Stdout }

// Format returns one of tmux's variables, such as alternate_on.
func (t *Terminal) Format(name string) string {
	return strings.TrimSpace(t.tmux("display-message", "-p", "#{"+name+"}").OK().Stdout)
}

// Await waits until it shows a text.
func (t *Terminal) Await(text string) *Terminal {
	t.host.T.Helper()
	return t.AwaitMatch(regexp.QuoteMeta(text))
}

// AwaitPrompt waits until its own shell is ready for a line.
func (t *Terminal) AwaitPrompt() *Terminal {
	t.host.T.Helper()
	return t.AwaitMatch(regexp.QuoteMeta(Prompt) + `\s*$`)
}

// AwaitMatch waits until what it shows matches a regular expression.
func (t *Terminal) AwaitMatch(pattern string) *Terminal {
	t.host.T.Helper()
	if wanted := regexp.MustCompile(pattern); !Eventually(func() bool { return wanted.MatchString(t.Screen()) }) {
		t.host.T.Fatalf("the terminal never showed %q, but\n%s", pattern, t.Screen())
	}
	return t
}

// Close closes it, as closing its window does: what runs in it gets SIGHUP.
func (t *Terminal) Close() {
	t.host.T.Helper()
	t.tmux("kill-server").OK()
}
