package supervisor

import "github.com/glassroom-sandbox/glassroom/policy"

// pnpmStore keeps pnpm from making a store in the project.
const pnpmStore = "PNPM_CONFIG_STORE_DIR=~/.local/share/pnpm/store"

// disableUpdateChecks turns off what tools do unasked and the sandbox would refuse on every run.
// The image's and the policy's variables come later, and so win.
func (s *Sandbox) disableUpdateChecks() error {
	if s.policy.Isolation == policy.Wasm {
		return nil
	}
	// npm, pnpm and pip note their last check for an update in the home, which starts empty.
	env := []string{"NPM_CONFIG_UPDATE_NOTIFIER=false", "PNPM_CONFIG_UPDATE_NOTIFIER=false", "PIP_DISABLE_PIP_VERSION_CHECK=1"}
	env = append(env, pnpmStore)
	if s.policy.Workspace.Mode == policy.WorkspaceReadOnly {
		env = append(env, "GIT_OPTIONAL_LOCKS=0") // git status rewrites the index if it can
	}
	s.spec.Root.Env = append(env, s.spec.Root.Env...)
	return nil
}
