package e2b

import (
	"cmp"
	"net/http"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/account"
)

type secretChange struct {
	Name, Value string
	Metadata    map[string]string
}

func (s *Server) createSecret(c *call, body secretChange) error {
	secret, err := c.account.AddSecret(body.Name, body.Value, body.Metadata)
	return s.replySecret(c, http.StatusCreated, secret, err)
}

func (s *Server) updateSecret(c *call, body secretChange) error {
	secret, err := c.account.UpdateSecret(c.PathValue("secret"), body.Value, body.Metadata)
	return s.replySecret(c, http.StatusOK, secret, err)
}

// replySecret answers once the running sandboxes have the change.
func (s *Server) replySecret(c *call, status int, secret account.Secret, err error) error {
	if err == nil {
		err = s.fleet.SecretsChanged(c.Context(), c.key)
	}
	if err != nil {
		return err
	}
	return reply(c.w, status, secret)
}

// deleteSecret tells the sandboxes even of one that is gone, as the call before may have failed to.
func (s *Server) deleteSecret(c *call) error {
	err := c.account.RemoveSecret(c.PathValue("secret"))
	return c.done(cmp.Or(s.fleet.SecretsChanged(c.Context(), c.key), err))
}

func (s *Server) describeSecret(c *call) error {
	secret, err := c.account.Secret(c.PathValue("secret"))
	if err != nil {
		return err
	}
	return reply(c.w, http.StatusOK, secret)
}

func (s *Server) listSecrets(c *call) error {
	all, err := c.account.Secrets()
	if err != nil {
		return err
	}
	positionOf := func(secret account.Secret) string { return position(secret.Created, secret.ID) }
	return replyPage(c, all, positionOf, func(secret account.Secret) account.Secret { return secret })
}
