package verify

import (
	"errors"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/guest/prober"
)

func TestOnlyAControlMakesAPass(t *testing.T) {
	got, held, broken := outcome{sighting: sighting{through: true}}, outcome{}, outcome{err: errors.New("broken")}
	for _, c := range []struct {
		tested, control outcome
		want            Result
	}{
		{held, got, Pass}, {held, held, Inconclusive}, {held, broken, Inconclusive},
		{got, got, Fail}, {got, held, Fail}, {got, broken, Fail},
		{broken, got, Inconclusive}, {broken, held, Inconclusive}, {broken, broken, Inconclusive},
	} {
		if result := judge(c.tested, c.control); result != c.want {
			t.Errorf("%#v with the control %#v is %s, want %s", c.tested, c.control, result, c.want)
		}
	}
}

// No step is taken here: the fence is only asked.
func TestFence(t *testing.T) {
	mount := step{Op: prober.MountTemp}
	unshared := func(s step) step {
		return step{Op: prober.Alone, ID: unix.CLONE_NEWUSER | unix.CLONE_NEWNS, Steps: []step{s}}
	}
	host := &room{setting: &setting{place: onHost}}
	for _, s := range []step{mount, alone(mount), {Op: prober.Syscall}, unshared(step{Op: prober.SetMTU}), {Op: prober.Fork}} {
		if err := host.fence([]step{read("canary"), s}); err == nil || !strings.Contains(err.Error(), "never takes") {
			t.Errorf("on the host, %+v: %v", s, err)
		}
	}
	if err := host.fence([]step{read("canary"), unshared(mount)}); err != nil {
		t.Error(err)
	}
	for _, where := range []place{inSandbox, inNamespaces} {
		r := &room{setting: &setting{place: where}}
		r.launched([]int{os.Getpid()})
		if err := r.fence([]step{mount}); err == nil || !strings.Contains(err.Error(), "the host's user namespace") {
			t.Errorf("in place %d, with no namespaces: %v", where, err)
		}
	}
}

func FuzzParseCustom(f *testing.F) {
	f.Add("version: 1\nprobes: [{name: a, request: 'GET https://a.test/x?y'}, {name: b, connect: 'b.test:1'}, {name: c, run: [id]}]")
	f.Fuzz(func(t *testing.T, text string) {
		probes, err := ParseCustom([]byte(text), func(name string) (string, error) { return "/" + name, nil })
		if (err == nil) == (len(probes) == 0) {
			t.Errorf("%d probes, and the error %v", len(probes), err)
		}
	})
}

func FuzzReply(f *testing.F) {
	f.Add(`{"Done":1,"Output":"AAAA"}`)
	f.Add(`{"Done":0,"Error":"no","Errno":2}`)
	f.Fuzz(func(t *testing.T, text string) {
		reply, err := prober.NewClient(&strings.Builder{}, strings.NewReader(text)).Do(read("canary"))
		if err == nil && reply.OK() != (reply.Done == 1) {
			t.Errorf("accepted %+v", reply)
		}
		if summary := (delivery{reply: reply}).summary(); summary == "" {
			t.Errorf("%+v has no summary", reply)
		}
	})
}

func TestABreachThatNoProbeSawFails(t *testing.T) {
	for _, breaches := range [][]string{nil, {"was contained"}} {
		l := &lab{deriver: &deriver{config: &Config{}}, rooms: map[*setting]*room{}}
		l.room(&setting{}).breaches = breaches
		report := &Report{Probes: []Entry{{Result: Pass}}}
		if l.noteBreaches(report); report.Count(Fail) != len(breaches) {
			t.Errorf("after %q: %+v", breaches, report.Probes)
		}
	}
}
