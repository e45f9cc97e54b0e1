package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom"
)

func approvalCommands() []*cobra.Command {
	return []*cobra.Command{
		approvalsCommand(),
		answerCommand("approve", "Approve a waiting request", true),
		answerCommand("reject", "Reject a waiting request", false),
	}
}

func approvalsCommand() *cobra.Command {
	return withJSON("print JSON", &cobra.Command{
		Use:               "approvals [RUN]",
		Short:             "Show the requests that wait for an answer",
		Long:              "Show, exactly as they would be sent, the requests that wait for an answer in every run, or in one.",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeRun,
		RunE: func(cmd *cobra.Command, args []string) error {
			waiting, err := waitingRequests(cmd.Context(), runArg(args))
			if wantsJSON(cmd) {
				return errors.Join(err, printApprovalsJSON(cmd.OutOrStdout(), waiting))
			}
			if len(waiting) == 0 && err == nil {
				cmd.PrintErrln("No request is waiting.")
			}
			for _, h := range waiting {
				printApproval(cmd.OutOrStdout(), h)
			}
			return err
		},
	})
}

func printApproval(w io.Writer, h glassroom.Approval) {
	fmt.Fprintf(w, "%s  needs approval under %s, refused in %v\n", h.ID, h.Rule, max(0, time.Until(h.Expires).Round(time.Second)))
	fmt.Fprintf(w, "  | %s\n", strings.Join(h.Lines(), "\n  | "))
	fmt.Fprintf(w, "  glassroom approve %s [--run]    glassroom reject %[1]s [--run]\n\n", h.ID)
}

func printApprovalsJSON(w io.Writer, waiting []glassroom.Approval) error {
	type shown struct {
		glassroom.Approval
		Text   string `json:"body,omitempty"`
		Binary []byte `json:"body_base64,omitempty"`
	}
	list := make([]shown, len(waiting))
	for i, h := range waiting {
		if list[i].Approval = h; utf8.Valid(h.Body) {
			list[i].Text = string(h.Body)
		} else {
			list[i].Binary = h.Body
		}
	}
	return printJSON(w, list)
}

// waitingRequests asks one run, or with an empty ref every live one.
func waitingRequests(ctx context.Context, ref string) (all []glassroom.Approval, err error) {
	dir, err := stateDir()
	if err != nil {
		return nil, err
	}
	state := glassroom.State{Dir: dir}
	listed, err := state.Approvals(ctx, ref)
	for _, brief := range listed {
		whole, getErr := state.Approval(ctx, brief.ID)
		if getErr == nil {
			all = append(all, whole)
		} else if !errors.Is(getErr, glassroom.ErrNotWaiting) {
			err = errors.Join(err, getErr)
		}
	}
	return all, err
}

func answerCommand(name, short string, approve bool) *cobra.Command {
	answer := glassroom.Answer{Approve: approve, Via: "with a command"}
	cmd := &cobra.Command{
		Use:   name + " ID",
		Short: short,
		Long:  short + ". `glassroom approvals` shows each request and its ID.",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return fmt.Errorf("%s takes the ID of one request; `glassroom approvals` lists them", name)
			}
			return nil
		},
		ValidArgsFunction: completeApproval,
		RunE: func(cmd *cobra.Command, args []string) error {
			dir, err := stateDir()
			if err == nil {
				err = glassroom.State{Dir: dir}.Answer(cmd.Context(), args[0], answer)
			}
			if err != nil {
				return fmt.Errorf("%s %.40s: %w; `glassroom approvals` lists what is waiting", name, args[0], err)
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&answer.ForRun, "run", false, "also for requests of the same kind until the run ends")
	return cmd
}

func completeApproval(cmd *cobra.Command, args []string, _ string) (found []cobra.Completion, _ cobra.ShellCompDirective) {
	if len(args) == 0 {
		waiting, _ := waitingRequests(cmd.Context(), "")
		for _, h := range waiting {
			found = append(found, cobra.CompletionWithDesc(h.ID, fmt.Sprintf("%.60s", h.Lines()[0])))
		}
	}
	return found, cobra.ShellCompDirectiveNoFileComp
}
