// Sends, queues, interrupts, resumes by cursor, answers a client tool and stops,
// all on Converse streams.
package main

//go:generate buf generate

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	pb "example/gen/turnkeeper/v1"
)

type conversation struct {
	stream pb.SessionService_ConverseClient
	cursor uint32 // The seq of the last stored event seen.
}

func main() {
	server := cmp.Or(os.Getenv("TURNKEEPER_SERVER"), "127.0.0.1:7451")
	conn, err := grpc.NewClient(server, grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(err)
	defer conn.Close()
	client := pb.NewSessionServiceClient(conn)
	ctx := context.Background()
	if token := os.Getenv("TURNKEEPER_TOKEN"); token != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)
	}
	session := "go-" + rand.Text()

	first, hangUp := context.WithCancel(ctx)
	c := attach(first, client, session, 0)
	c.send(&pb.ConverseRequest{Command: &pb.ConverseRequest_Send{Send: &pb.SendRequest{
		RequestId: "story",
		Message:   &pb.UserMessage{Text: "Tell me a long story."},
		Options: &pb.SessionOptions{ClientTools: &pb.ClientTools{Tools: []*pb.ToolDefinition{{
			Name:            "local_time",
			Description:     "The time where the user is.",
			InputSchemaJson: `{"type": "object"}`,
		}}}},
	}}})
	for event := c.next(); event.GetTextDelta() == nil; event = c.next() {
		if ended := event.GetTurnEnded(); ended != nil {
			log.Fatalf("no story: %s", ended.Detail)
		}
	}
	c.send(&pb.ConverseRequest{Command: &pb.ConverseRequest_Queue{Queue: &pb.QueueRequest{
		RequestId: "time",
		Message:   &pb.UserMessage{Text: "What time is it here?"},
	}}})
	c.send(&pb.ConverseRequest{Command: &pb.ConverseRequest_Interrupt{
		Interrupt: &pb.InterruptRequest{RequestId: "enough", Turn: 1},
	}})
	for c.next().GetTurnEnded() == nil {
	}

	// The queued turn goes on without us, and the cursor brings back what we miss.
	hangUp()
	fmt.Println("resuming after", c.cursor)
	c = attach(ctx, client, session, c.cursor)
	for event := c.next(); event.GetSessionStopped() == nil; event = c.next() {
		if waiting := event.GetToolWaiting(); waiting.GetWaitingOn() == pb.WaitingOn_WAITING_ON_CLIENT {
			c.send(&pb.ConverseRequest{Command: &pb.ConverseRequest_ResolveTool{
				ResolveTool: &pb.ResolveToolRequest{
					RequestId: "answer-" + waiting.Call.CallId,
					CallId:    waiting.Call.CallId,
					Resolution: &pb.ResolveToolRequest_Output{
						Output: &pb.ToolOutput{Text: time.Now().Format("15:04")},
					},
				},
			}})
		} else if event.GetTurnEnded() != nil {
			c.send(&pb.ConverseRequest{Command: &pb.ConverseRequest_Stop{
				Stop: &pb.StopRequest{RequestId: "bye"},
			}})
		}
	}
	check(c.stream.CloseSend())
	fmt.Println("stopped", session)
}

func attach(ctx context.Context, client pb.SessionServiceClient, session string, cursor uint32) *conversation {
	stream, err := client.Converse(ctx)
	check(err)
	c := &conversation{stream, cursor}
	c.send(&pb.ConverseRequest{Command: &pb.ConverseRequest_Attach{
		Attach: &pb.Attach{SessionId: session, AfterSeq: &cursor},
	}})
	return c
}

func (c *conversation) send(command *pb.ConverseRequest) {
	for err := c.stream.Send(command); err != nil; {
		c.next() // Send says only EOF. Reading on brings the stream's status, and exits.
	}
}

// next returns the next event, and prints the ends of turns.
func (c *conversation) next() *pb.SessionEvent {
	for {
		response, err := c.stream.Recv()
		check(err)
		if refusal := response.GetRefusal(); refusal != nil {
			log.Fatalf("%s was refused: %s", refusal.RequestId, refusal.Detail)
		}
		if event := response.GetEvent(); event != nil {
			c.cursor = max(c.cursor, event.Seq) // Live events have 0.
			if ended := event.GetTurnEnded(); ended != nil {
				fmt.Printf("turn %d %s: %q\n", event.Turn, ended.Reason, ended.Text)
			}
			return event
		}
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
