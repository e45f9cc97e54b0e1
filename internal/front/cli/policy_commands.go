package cli

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/glassroom-sandbox/glassroom/internal/authoring/policytext"
	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/policy"
)

func policyCommand() *cobra.Command {
	return commandGroup("policy", "Check, show, compare and export policies",
		policyCheckCommand(), policyShowCommand(), policySchemaCommand(), policyDiffCommand(), policyExportCommand())
}

// examine is resolve for commands that only look at a policy. They take its
// file as an argument too, need no acceptance, and work from any folder.
func (f *policyFlags) examine(cmd *cobra.Command, args []string) (*policy.Policy, *policyFile, error) {
	if len(args) > 0 {
		if f.file != "" {
			return nil, nil, errors.New("name the file once, as an argument or with -p")
		}
		f.file = args[0]
	}
	at, file, err := openPolicyHere(f.file)
	if err != nil {
		return nil, nil, err
	}
	p, err := f.merge(cmd, at, file)
	if err != nil {
		return nil, file, err
	}
	return p, file, at.examine(cmd.Context(), p)
}

type policyFault struct {
	File    string `json:"file,omitempty"`
	Line    int    `json:"line,omitempty"`
	Column  int    `json:"column,omitempty"`
	Key     string `json:"key,omitempty"`
	Message string `json:"message"`
}

type policyCheckResult struct {
	File     string        `json:"file,omitempty"`
	Valid    bool          `json:"valid"`
	Errors   []policyFault `json:"errors"`
	Warnings []string      `json:"warnings"`
}

func policyCheckCommand() *cobra.Command {
	var flags policyFlags
	cmd := &cobra.Command{
		Use:   "check [FILE]",
		Short: "Check a policy file; exit 1 if it is not valid",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			p, file, err := flags.examine(cmd, args)
			if err == nil && file == nil {
				err = errNoPolicyFile
			}
			result := policyCheckResult{Valid: err == nil, Errors: policyFaults(err), Warnings: []string{}}
			if file != nil {
				result.File = file.name
			}
			if err == nil {
				result.Warnings = append(result.Warnings, policyWarnings(p, file)...)
			}
			if wantsJSON(cmd) {
				if printErr := printJSON(cmd.OutOrStdout(), result); printErr != nil || err == nil {
					return printErr
				}
				return exitStatus(1)
			}
			if err != nil {
				return err
			}
			for _, warning := range result.Warnings {
				fmt.Fprintln(cmd.ErrOrStderr(), "glassroom: warning:", plain.Line(warning))
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s is valid\n", plain.Line(file.name))
			return err
		},
	}
	flags.register(cmd)
	return withJSON("print JSON", cmd)
}

var errNoPolicyFile = errors.New("there is no " + policyFileName + " here; name a file, or run `glassroom init`")

func policyFaults(err error) []policyFault {
	faults := []policyFault{}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, err := range joined.Unwrap() {
			faults = append(faults, policyFaults(err)...)
		}
	} else if fault, ok := errors.AsType[*policy.Error](err); ok {
		faults = append(faults, policyFault(*fault))
	} else if err != nil {
		faults = append(faults, policyFault{Message: err.Error()})
	}
	return faults
}

// policyWarnings lists what is valid, but unlikely to be what was meant.
func policyWarnings(p *policy.Policy, file *policyFile) (warnings []string) {
	rules, err := p.Compile()
	if err != nil {
		return []string{err.Error()}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Secrets)) {
		for _, entry := range p.Secrets[name].Hosts {
			if host, _ := policy.ParseHostRule(entry); host.Host[0] != '*' && rules.Lookup(host.Host).Verdict == policy.Deny {
				warnings = append(warnings, fmt.Sprintf("secret %s is bound to %s, which network.allow does not allow", name, entry))
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Network.Hosts)) {
		if rules.Lookup(name).Verdict == policy.Deny {
			warnings = append(warnings, fmt.Sprintf("network.hosts gives %s an address, but network.allow does not allow it", name))
		}
	}
	metered := false
	for i, rule := range p.Network.Allow {
		metered = metered || rule.API != "" || rule.Price > 0 ||
			slices.ContainsFunc(rule.Requests, func(r policy.RequestRule) bool { return r.Price > 0 })
		if rule.Host == "*" {
			warnings = append(warnings, fmt.Sprintf("network.allow[%d] allows every public host, "+
				"so whatever the sandbox reads can leave it", i))
		} else if d := rules.Lookup(strings.Replace(rule.Host, "*", "_", 1)); d.Verdict == policy.Deny {
			warnings = append(warnings, fmt.Sprintf("network.allow[%d] has no effect, since %s denies %s", i, d.Rule, rule.Host))
		}
	}
	if !metered && (p.Budget.USD > 0 || p.Budget.Tokens > 0) {
		warnings = append(warnings, "the budget counts nothing, since no rule in network.allow has api or price")
	}
	if p.Budget.Name != "" && p.Budget.Per == policy.PerRun {
		warnings = append(warnings, "budget.name has no effect, since budget.per is run")
	}
	if refusal, ok := errors.AsType[*unacceptedPolicy](file.requireAccepted()); ok {
		warnings = append(warnings, fmt.Sprintf("%s %s; `glassroom trust` accepts it", refusal.name, refusal.cause))
	}
	return warnings
}

func policyShowCommand() *cobra.Command {
	var flags policyFlags
	cmd := &cobra.Command{
		Use:   "show [FILE]",
		Short: "Print the whole policy: level, presets, file and flags together",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			p, _, err := flags.examine(cmd, args)
			if err != nil {
				return err
			}
			for _, name := range flags.env {
				if value, passed := os.LookupEnv(name); passed && value != "" {
					p.Env[name] = "(your value)"
				}
			}
			return printResult(cmd, p, plain.Text(policytext.Full(p)))
		},
	}
	flags.register(cmd)
	return withJSON("print JSON", cmd)
}

func policySchemaCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "schema",
		Short: "Print the JSON Schema of a policy file, for editors",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := cmd.OutOrStdout().Write(policy.Schema())
			return err
		},
	}
	cmd.Flags().Bool("json", true, "print JSON, as is done anyway")
	return cmd
}
