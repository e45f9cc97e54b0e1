package cli

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/record/recorder"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

func hostPublicKey() (string, error) {
	st, err := openStore()
	if err != nil {
		return "", err
	}
	key, err := recorder.LoadKey(st)
	if err != nil {
		return "", err
	}
	return key.Public(), nil
}

// verifyingKey never trusts the key that a record names: a forger would name its own.
func (o *logOptions) verifyingKey() (string, error) {
	if o.key == "" {
		return hostPublicKey()
	}
	if strings.HasPrefix(o.key, "ed25519:") {
		return o.key, nil
	}
	f, err := os.Open(o.key)
	if err != nil {
		return "", fmt.Errorf("--key takes what `glassroom log --public-key` prints, or a file of that: %w", err)
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, 1<<10))
	return string(text), err
}

func (o *logOptions) verifyRecord(cmd *cobra.Command, record io.Reader, run *store.Run) error {
	key, err := o.verifyingKey()
	if err != nil {
		return err
	}
	report, err := audit.Verify(record, key)
	if f, ok := record.(*os.File); ok && err == nil && run != nil && run.Info().State.Live() && report.Integrity == audit.Tampered {
		// A read that meets a write can see half of a replaced signature.
		if _, err = f.Seek(0, io.SeekStart); err == nil {
			report, err = audit.Verify(f, key)
		}
	}
	if err != nil {
		return fmt.Errorf("verify the record: %w", err)
	}
	if run != nil {
		report = checkAgainstRun(report, run.Info())
	}
	err = printResult(cmd, report, plain.Line(o.reportText(report))+"\n")
	// A write in progress leaves unsigned lines for a moment.
	if report.Integrity == audit.Tampered || report.Unsigned > 0 && (run == nil || !run.Info().State.Live()) {
		return exitStatus(1)
	}
	return err
}

// checkAgainstRun finds the swaps that leave a record true in itself.
func checkAgainstRun(report audit.Report, run store.Info) audit.Report {
	switch {
	case report.Integrity == audit.Tampered:
	case report.Run != run.ID:
		report.Integrity, report.Line, report.Problem = audit.Tampered, 1, "this is the record of run "+report.Run
	case report.Integrity != audit.Complete && run.State == store.Exited:
		report.Integrity, report.Line = audit.Tampered, report.Signed+1
		report.Problem = "the run exited, but its record has no such end: it is an earlier copy, or its disk was full"
	}
	return report
}

func (o *logOptions) reportText(r audit.Report) string {
	signed := fmt.Sprintf("%d events of run %s are as this key's owner wrote them", r.Signed, r.Run)
	switch {
	case r.Integrity == audit.Complete:
		return "ok: all " + signed
	case r.Integrity == audit.Crashed:
		return "ok, crashed: all " + signed + "; its supervisor died, so its last moments may be missing"
	case r.Integrity == audit.Unfinished && r.Unsigned == 0:
		return "ok, unfinished: " + signed + "; the run was still going, or had crashed"
	case r.Integrity == audit.Unfinished:
		return fmt.Sprintf("unfinished: %s; no signature covers the %d lines after those, which a crash during a write also leaves",
			signed, r.Unsigned)
	case r.Line == 1 && o.key == "":
		return "TAMPERED: " + r.Problem + " (for a record of another host, pass its public key with --key)"
	}
	return fmt.Sprintf("TAMPERED: %s; signatures cover the first %d lines", r.Problem, r.Signed)
}
