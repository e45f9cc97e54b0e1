//go:build integration

package sinks

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// The run ends before rsyslogd starts, so this also goes through the spool.
func TestRealRsyslogKeepsAVerifiableCopy(t *testing.T) {
	dir := t.TempDir()
	free, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	free.Close()
	config := configFor(t,
		Sink{Type: policy.SinkSyslog, URL: "tcp://" + free.Addr().String()},
		Sink{Type: policy.SinkSyslog, URL: "unix://" + dir + "/log"})
	r := startRun(t, config, "aaaaaa")
	r.Record(denial)
	r.Record(audit.Event{Kind: audit.FileRead, Target: "/café\n<0>forged"})
	if err := r.finish(patience); err == nil {
		t.Fatal("delivered to nobody")
	}

	conf := fmt.Sprintf(`
module(load="imtcp")
module(load="imuxsock" SysSock.Use="off")
input(type="imtcp" address="127.0.0.1" port="%d")
input(type="imuxsock" Socket="%[2]s/log")
template(name="file" type="string" string="%[2]s/%%inputname%%-%%programname%%")
template(name="line" type="string" string="%%msg%%\n")
action(type="omfile" dynaFile="file" template="line")
`, free.Addr().(*net.TCPAddr).Port, dir)
	check(t, os.WriteFile(filepath.Join(dir, "conf"), []byte(conf), 0o600))
	daemon := exec.Command("/usr/sbin/rsyslogd", "-n", "-f", filepath.Join(dir, "conf"), "-i", "NONE")
	check(t, daemon.Start())
	defer func() { _, _ = daemon.Process.Kill(), daemon.Wait() }()

	for _, name := range []string{"imtcp-glassroom", "imuxsock-glassroom"} {
		var got []byte
		for deadline := time.Now().Add(patience); bytes.Count(got, []byte("\n")) < 3 && time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
			err = Drain(context.Background(), config)
			got, _ = os.ReadFile(filepath.Join(dir, name))
		}
		// In the older form, the space after the tag belongs to the message.
		got = bytes.ReplaceAll(got, []byte(` {"v"`), []byte(`{"v"`))
		if report, _ := audit.Verify(bytes.NewReader(got), r.key.Public()); report.Integrity != audit.Complete {
			t.Errorf("%s: %+v, %v\n%s", name, report, err, got)
		}
	}
}
