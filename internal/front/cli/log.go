package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/record/chain"
	"github.com/glassroom-sandbox/glassroom/internal/record/seal"
	"github.com/glassroom-sandbox/glassroom/internal/record/timeline"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

// followEvery is how often --follow looks for more.
const followEvery = 100 * time.Millisecond

type logOptions struct {
	follow, all             bool
	verify, publicKey, send bool
	filter                  timeline.Filter
	key                     string
	identities              *[]string
}

func logCommand() *cobra.Command {
	var o logOptions
	cmd := &cobra.Command{
		Use:   "log [RUN | FILE]",
		Short: "Show what a run did, or verify its record",
		Example: `  glassroom log --blocked
  glassroom log --kind http.request,file --follow
  glassroom log --public-key > host.pub
  glassroom log --verify --key host.pub ./audit.jsonl`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeRun,
		RunE:              func(cmd *cobra.Command, args []string) error { return o.run(cmd, runArg(args)) },
	}
	flags := cmd.Flags()
	flags.BoolVar(&o.filter.Blocked, "blocked", false, "show only what was blocked, and breaches")
	flags.StringSliceVar(&o.filter.Kinds, "kind", nil, "show only this `KIND` of event, such as file.write, or file for all four")
	flags.BoolVarP(&o.follow, "follow", "f", false, "keep printing until the run ends")
	flags.BoolVarP(&o.all, "all", "a", false, "list reads of system files and resource samples one by one")
	flags.BoolVar(&o.verify, "verify", false, "check the record's chain and signatures")
	flags.StringVar(&o.key, "key", "", "verify with this public `KEY`, or the one in this file (default: this host's)")
	flags.BoolVar(&o.publicKey, "public-key", false, "print the key that verifies this host's records")
	flags.BoolVar(&o.send, "send", false, "send the events that the run's sinks have not yet received")
	o.identities = addIdentityFlag(cmd)
	for _, filter := range []string{"blocked", "kind", "follow"} {
		cmd.MarkFlagsMutuallyExclusive("verify", "public-key", "send", filter)
	}
	_ = cmd.RegisterFlagCompletionFunc("kind", cobra.FixedCompletions(timeline.KindNames(), cobra.ShellCompDirectiveNoFileComp))
	return withJSON("print one event a line, as JSON", cmd)
}

func (o *logOptions) run(cmd *cobra.Command, ref string) error {
	if o.publicKey {
		key, err := hostPublicKey()
		if err != nil {
			return err
		}
		return printResult(cmd, map[string]string{"key": key}, key+"\n")
	}
	if o.send {
		run, err := openTidyRun(cmd, ref)
		if err != nil {
			return err
		}
		return stateOf(run, nil).SendEvents(cmd.Context(), run.ID, os.Getenv)
	}
	if o.key != "" && !o.verify {
		return errors.New("--key has no use without --verify")
	}
	if err := o.filter.Check(); err != nil {
		return err
	}
	record, run, err := o.open(cmd, ref)
	if err != nil {
		return err
	}
	defer record.Close()
	if o.verify {
		return o.verifyRecord(cmd, record, run)
	}
	return o.show(cmd, record, run)
}

// open opens the record of a run, or a record's file; then run is nil.
func (o *logOptions) open(cmd *cobra.Command, ref string) (record io.ReadCloser, run *store.Run, err error) {
	if !isRecordFile(ref) {
		if run, err = openTidyRun(cmd, ref); err == nil {
			record, err = stateOf(run, *o.identities).OpenRecord(run.ID)
		}
		return record, run, err
	}
	identities, err := seal.ReadIdentities(*o.identities)
	if err == nil {
		record, err = seal.OpenFile(ref, identities)
	}
	return record, nil, err
}

func isRecordFile(ref string) bool {
	if strings.Contains(ref, "/") {
		return true
	}
	_, err := os.Stat(ref)
	return err == nil && strings.HasSuffix(strings.TrimSuffix(ref, store.SealedSuffix), ".jsonl")
}

func (o *logOptions) show(cmd *cobra.Command, record io.Reader, run *store.Run) error {
	out := bufio.NewWriter(cmd.OutOrStdout())
	printer := timeline.Printer{Out: out, Colour: useColour(os.Stdout), Zone: time.Local}
	if run != nil {
		printer.Project, printer.Brief = run.Info().FirstProject(), !o.all && len(o.filter.Kinds) == 0
	}
	following, asJSON := o.follow && run != nil, wantsJSON(cmd)
	var damage error
	for events := audit.NewReader(record); ; {
		e, err := events.Next()
		switch {
		case err == nil && !o.filter.Wants(e):
		case err == nil && asJSON:
			_, _ = out.Write(append(chain.AppendInert(out.AvailableBuffer(), events.Line()), '\n')) // Flush reports it
		case err == nil:
			printer.Print(e)
		case errors.Is(err, audit.ErrMalformed):
			if damage == nil {
				damage = fmt.Errorf("the record is damaged: %w; see `glassroom log --verify`", err)
			}
		default:
			printer.Flush()
			if errors.Is(err, io.EOF) {
				err = nil
			}
			if err := errors.Join(out.Flush(), err); err != nil {
				return err
			}
			if !following {
				return damage
			}
			following = waitForMore(cmd.Context(), run)
		}
	}
}

// waitForMore reports whether to go on following after one more read.
func waitForMore(ctx context.Context, run *store.Run) bool {
	if !run.Alive() {
		return false
	}
	select {
	case <-time.After(followEvery):
		return true
	case <-ctx.Done():
		return false
	}
}
