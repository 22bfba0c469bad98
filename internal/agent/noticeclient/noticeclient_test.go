package noticeclient

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"postlude.dev/postlude/internal/wire/plan"
)

const answer = `{"v":1,"notice":{"reason":"Update","intention":"Unknown"}}`

// serve returns a client whose first address is dead.
func serve(t *testing.T, serverName string, handler http.HandlerFunc) *Client {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	dead := httptest.NewServer(nil)
	dead.Close()
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	addresses := []string{dead.Listener.Addr().String(), server.Listener.Addr().String()}
	client, err := New(plan.Endpoint{Addresses: addresses, ServerName: serverName}, string(ca), "token")
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func TestAskTriesAgainOnlyWhereThatMayHelp(t *testing.T) {
	for status, wantAnswer := range map[int]bool{429: true, 503: true, 401: false, 307: false} {
		var calls atomic.Int32
		client := serve(t, "example.com", func(w http.ResponseWriter, _ *http.Request) {
			if calls.Add(1) == 1 {
				w.Header().Set("Location", "/elsewhere")
				w.WriteHeader(status)
			}
			fmt.Fprint(w, answer)
		})
		if _, err := client.Ask(t.Context(), plan.Question{Wait: time.Minute}); (err == nil) != wantAnswer {
			t.Errorf("after a %d: got %v, want an answer: %t", status, err, wantAnswer)
		}
	}
}

func TestAskGivesUpOnASilentEndpoint(t *testing.T) {
	client := serve(t, "example.com", func(http.ResponseWriter, *http.Request) { <-t.Context().Done() })
	if _, err := client.Ask(t.Context(), plan.Question{Wait: 200 * time.Millisecond}); err == nil {
		t.Error("got an answer")
	}
}

func TestOnlyAnEndpointThatAcceptedAConnectionOutlastsTheShortWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, connects := range []bool{false, true} {
			var client Client
			ctx, cancel := client.CancelIfUnreachable(t.Context(), time.Second)
			client.connected.Store(connects)
			time.Sleep(time.Minute) // On the bubble's clock.
			if waiting := ctx.Err() == nil; waiting != connects {
				t.Errorf("connected: %t, but still waiting: %t", connects, waiting)
			}
			cancel()
		}
	})
}

func TestTheTokenGoesOnlyToTheNamedServer(t *testing.T) {
	client := serve(t, "postlude.test", func(http.ResponseWriter, *http.Request) { t.Error("a server of another name was called") })
	if _, err := client.Ask(t.Context(), plan.Question{Wait: time.Minute}); err == nil {
		t.Error("got an answer")
	}
}

func TestChangesDuringAReportGoOutTogetherAndWaitForNothing(t *testing.T) {
	reports, proceed := make(chan plan.Report, 100), make(chan struct{})
	reporter := NewReporter(serve(t, "example.com", func(_ http.ResponseWriter, r *http.Request) {
		var report plan.Report
		if err := json.NewDecoder(r.Body).Decode(&report); err != nil {
			t.Error(err)
		}
		reports <- report
		<-proceed
	}), plan.Report{}, true)

	reporter.Diagnose("first")
	<-reports
	for i := range 10 {
		reporter.Diagnose(fmt.Sprint(i))
	}
	close(proceed)
	if second := <-reports; second.Diagnosis != "9" || second.Version != plan.Version {
		t.Errorf("the second report is %+v, want the latest state", second)
	}
}

func TestTheLastReportDoesNotQueueBehindASlowOne(t *testing.T) {
	reports := make(chan plan.Report, 100)
	reporter := NewReporter(serve(t, "example.com", func(_ http.ResponseWriter, r *http.Request) {
		var report plan.Report
		if err := json.NewDecoder(r.Body).Decode(&report); err != nil {
			t.Error(err)
		}
		reports <- report
		if report.Diagnosis == "slow" {
			<-t.Context().Done()
		}
	}), plan.Report{}, true)

	reporter.Diagnose("slow")
	<-reports
	reporter.Diagnose("last")
	reporter.Flush()
	if len(reports) != 1 {
		t.Error("Flush returned, and the last report had not arrived")
	}
}

func TestResultsWaitForAnEndpointThatWasOnlySlow(t *testing.T) {
	asked, reported := make(chan struct{}), make(chan struct{}, 1)
	client := serve(t, "example.com", func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == plan.PathReport {
			reported <- struct{}{}
			return
		}
		close(asked)
		<-t.Context().Done()
	})
	ctx, giveUp := context.WithCancel(t.Context())
	go func() { <-asked; giveUp() }()
	if _, err := client.Ask(ctx, plan.Question{Wait: time.Minute}); err == nil {
		t.Fatal("got an answer")
	}

	reporter := NewReporter(client, plan.Report{}, client.Connected())
	reporter.Diagnose("last")
	reporter.Flush()
	if len(reported) == 0 {
		t.Error("Flush returned, and the report had not arrived")
	}
}

func FuzzAnAcceptedAnswerIsFitForTheEnvironment(f *testing.F) {
	f.Add(answer)
	f.Add(`{"v":1,"notice":{"reason":"Update","intention":"Unknown","message":"\u0000"}}`)
	f.Add(`{"v":2,"notice":{"reason":"Update","intention":"Soon"}}`)
	f.Fuzz(func(t *testing.T, text string) {
		a, err := decodeAnswer([]byte(text))
		if n := a.Notice; err == nil && (!n.Reason.Valid() || !n.Intention.Valid() || strings.Contains(n.Message+n.Actor, "\x00")) {
			t.Errorf("accepted %+v", a)
		}
	})
}

func TestAQuestionLeavesOutTheTimeSpentConnecting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		body := &lateQuestion{deadline: time.Now().Add(2 * time.Second)}
		time.Sleep(1500 * time.Millisecond)
		var sent plan.Question
		if err := json.NewDecoder(body).Decode(&sent); err != nil || sent.Wait != 500*time.Millisecond {
			t.Errorf("got a wait of %s and %v, want 500ms", sent.Wait, err)
		}
	})
}
