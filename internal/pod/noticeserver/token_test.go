package noticeserver

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/utils/clock"

	"postlude.dev/postlude/internal/wire/timing"
)

func testTokens(fetch func(context.Context) ([]byte, error), review func(context.Context, *authenticationv1.TokenReview) error) *Tokens {
	return newTokens(fetch, review, clock.RealClock{})
}

func hang(ctx context.Context) ([]byte, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

// expectCheck fails unless the token gets this answer in exactly this time, by the clock of a synctest bubble.
func expectCheck(t *testing.T, tokens *Tokens, token string, good bool, takes time.Duration) {
	t.Helper()
	began := time.Now()
	if _, err := tokens.Pod(t.Context(), token); (err == nil) != good || time.Since(began) != takes {
		t.Errorf("after %s the answer was %v; want it after %s, and good to be %t", time.Since(began), err, takes, good)
	}
}

func TestSlowKeyFetchDelaysNoTokenOfAKnownKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := newIssuer(t, "k")
		tokens := testTokens(cluster.keys, refuseAll)
		expectCheck(t, tokens, cluster.token(), true, 0)
		tokens.fetch = hang
		time.Sleep(time.Hour)
		expectCheck(t, tokens, cluster.token(), true, 0)

		time.Sleep(time.Hour)
		go expectCheck(t, tokens, newIssuer(t, "unknown").token(), false, timing.NoticeWait)
		synctest.Wait()
		expectCheck(t, tokens, cluster.token(), true, 0)
		time.Sleep(2 * timing.NoticeWait)
	})
}

func TestSlowKeyFetchDelaysNoTokenThatTheAPIServerVouchesFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tokens := testTokens(hang, func(_ context.Context, review *authenticationv1.TokenReview) error {
			review.Status = authenticationv1.TokenReviewStatus{
				Authenticated: true, Audiences: review.Spec.Audiences, User: authenticationv1.UserInfo{Username: "system:serviceaccount:shop:default"},
			}
			return nil
		})
		expectCheck(t, tokens, newIssuer(t, "k").token(), true, 0)
		time.Sleep(2 * timing.NoticeWait)
	})
}

func TestKeysFollowTheCluster(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, second, third := newIssuer(t, "first"), newIssuer(t, "second"), newIssuer(t, "third")
		published := make(chan issuer, 3)
		published <- first
		published <- second
		published <- third
		tokens := testTokens(func(ctx context.Context) ([]byte, error) { return (<-published).keys(ctx) }, refuseAll)
		go func() { _ = tokens.KeepFresh(t.Context()) }()
		expectCheck(t, tokens, first.token(), true, 0)

		// The API server refuses the token of a pod that was force deleted, so a new key is fetched for it.
		time.Sleep(2 * keysRetry)
		expectCheck(t, tokens, second.token(), true, 0)

		time.Sleep(keysPeriod - 2*keysRetry + time.Second)
		expectCheck(t, tokens, second.token(), false, 0)
	})
}
