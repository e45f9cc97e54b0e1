package presets

import (
	"crypto/sha256"
	"fmt"
)

func claude(b *builder) error {
	b.keepHome()
	b.setenv("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
	return anthropic(b)
}

func codex(b *builder) error {
	b.keepHome()
	return openai(b)
}

// keepHome gives the agent a home of its own for each project, so that nothing
// it learns or is fed in one reaches another.
func (b *builder) keepHome() {
	if b.policy.Home == "" && b.Project != "" {
		sum := sha256.Sum256([]byte(b.Project))
		b.policy.Home = fmt.Sprintf("%s-%x", b.preset, sum[:8])
	}
}
