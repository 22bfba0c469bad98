package noticeserver

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"golang.org/x/time/rate"
	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"postlude.dev/postlude/internal/pod/podrecord"
	"postlude.dev/postlude/internal/wire/plan"
	"postlude.dev/postlude/internal/wire/timing"
)

const (
	// keysPeriod is how often the keys are fetched, and so how long a key that the cluster has withdrawn is still trusted.
	keysPeriod = 5 * time.Minute
	// keysRetry is how often an unknown key makes us fetch the keys again.
	keysRetry = 10 * time.Second
)

var algorithms = []jose.SignatureAlgorithm{jose.RS256, jose.ES256, jose.ES384, jose.ES512}

// errUnverifiable means that the token may be good, but cannot be checked now.
var errUnverifiable = errors.New("the token cannot be checked now")

// Tokens finds out which pod a projected token belongs to.
//
// It checks the signature itself. The API server would refuse the token once
// its pod or ServiceAccount is deleted, which is just when a force delete or a
// `helm uninstall` needs it. A TokenReview is for clusters that publish no keys.
type Tokens struct {
	fetch  func(context.Context) ([]byte, error)
	review func(context.Context, *authenticationv1.TokenReview) error
	// reviews keeps unauthenticated callers from making us flood the API server.
	reviews *rate.Limiter
	clock   clock.PassiveClock

	// mu is never locked during a fetch.
	mu      sync.Mutex
	keys    jose.JSONWebKeySet
	triedAt time.Time
	// fetched is closed when the latest fetch has ended.
	fetched chan struct{}
}

// NewTokens returns a checker of the tokens of the cluster that these clients talk to.
func NewTokens(raw rest.Interface, writer client.Writer, clock clock.PassiveClock) *Tokens {
	return newTokens(
		func(ctx context.Context) ([]byte, error) { return raw.Get().AbsPath("/openid/v1/jwks").DoRaw(ctx) },
		func(ctx context.Context, review *authenticationv1.TokenReview) error {
			return writer.Create(ctx, review)
		},
		clock,
	)
}

func newTokens(fetch func(context.Context) ([]byte, error), review func(context.Context, *authenticationv1.TokenReview) error, clock clock.PassiveClock) *Tokens {
	return &Tokens{fetch: fetch, review: review, reviews: rate.NewLimiter(100, 300), clock: clock}
}

type claims struct {
	jwt.Claims
	Kubernetes struct {
		Namespace string `json:"namespace"`
		Pod       struct {
			Name string    `json:"name"`
			UID  types.UID `json:"uid"`
		} `json:"pod"`
	} `json:"kubernetes.io"`
}

// Pod returns the pod that the token is bound to. Its errors are shown to the caller.
func (t *Tokens) Pod(ctx context.Context, token string) (podrecord.Ref, error) {
	parsed, err := jwt.ParseSigned(token, algorithms)
	if err != nil {
		return podrecord.Ref{}, errors.New("the token is not a ServiceAccount token")
	}
	verified, err := t.verify(ctx, token, parsed)
	if errors.Is(err, errUnverifiable) {
		return podrecord.Ref{}, err
	}
	if err != nil {
		return podrecord.Ref{}, errors.New("the token is not of this cluster")
	}
	pod := podrecord.Ref{Namespace: verified.Kubernetes.Namespace, Name: verified.Kubernetes.Pod.Name, UID: verified.Kubernetes.Pod.UID}
	switch err := verified.Validate(jwt.Expected{AnyAudience: jwt.Audience{plan.Audience}, Time: t.clock.Now()}); {
	case errors.Is(err, jwt.ErrInvalidAudience):
		return podrecord.Ref{}, fmt.Errorf("the token's audience is not %s", plan.Audience)
	case err != nil || verified.Expiry == nil:
		return podrecord.Ref{}, errors.New("the token has expired, or is not valid yet")
	case pod.UID == "" || !strings.HasPrefix(verified.Subject, "system:serviceaccount:"+pod.Namespace+":"):
		return podrecord.Ref{}, errors.New("the token is not bound to a pod")
	}
	return pod, nil
}

// verify returns the claims of a token that this cluster has signed. It waits for
// a fetch only if the key is unknown and the API server does not vouch for the token.
func (t *Tokens) verify(ctx context.Context, token string, parsed *jwt.JSONWebToken) (verified claims, err error) {
	id := parsed.Headers[0].KeyID
	keys := t.known(id)
	if len(keys) == 0 {
		fetched := t.refresh(ctx)
		refusal := t.reviewToken(ctx, token)
		if refusal == nil {
			err = parsed.UnsafeClaimsWithoutVerification(&verified)
			return verified, err
		}
		select {
		case <-fetched:
		case <-ctx.Done():
			return claims{}, errUnverifiable
		}
		if keys = t.known(id); len(keys) == 0 {
			return claims{}, refusal
		}
	}
	err = parsed.Claims(keys[0], &verified)
	return verified, err
}

// KeepFresh fetches the keys ahead of need, so that no stopping pod waits for them.
func (t *Tokens) KeepFresh(ctx context.Context) error {
	wait.UntilWithContext(ctx, func(ctx context.Context) { <-t.refresh(ctx) }, keysPeriod)
	return nil
}

func (t *Tokens) known(id string) []jose.JSONWebKey {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.keys.Key(id)
}

// refresh starts a fetch, unless one was started lately. The channel is closed when that fetch has ended.
func (t *Tokens) refresh(ctx context.Context) <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.clock.Since(t.triedAt) > keysRetry {
		fetched := make(chan struct{})
		t.triedAt, t.fetched = t.clock.Now(), fetched
		go func() {
			defer close(fetched)
			// The end of one request must not cost the others their keys.
			if err := t.fetchKeys(context.WithoutCancel(ctx)); err != nil {
				log.FromContext(ctx).Error(err, "Could not fetch the cluster's token keys")
			}
		}()
	}
	return t.fetched
}

func (t *Tokens) fetchKeys(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, timing.NoticeWait)
	defer cancel()
	data, err := t.fetch(ctx)
	if err != nil {
		return err
	}
	var keys jose.JSONWebKeySet
	if err := json.Unmarshal(data, &keys); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.keys = keys
	return nil
}

func (t *Tokens) reviewToken(ctx context.Context, token string) error {
	review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token, Audiences: []string{plan.Audience}}}
	if !t.reviews.Allow() {
		return errUnverifiable
	}
	if err := t.review(ctx, review); err != nil {
		log.FromContext(ctx).Error(err, "Could not have a token reviewed")
		return errUnverifiable
	}
	// Any other authenticator of the cluster would vouch for a token whose claims its holder chose.
	if !review.Status.Authenticated || !slices.Contains(review.Status.Audiences, plan.Audience) ||
		!strings.HasPrefix(review.Status.User.Username, "system:serviceaccount:") {
		return errors.New("the API server refused it")
	}
	return nil
}
