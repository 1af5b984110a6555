import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/** Sees each request that a client sends or is sent. */
interface Hook extends RPCHook {
  @Override
  default void doAfterResponse(String address, RemotingCommand request, RemotingCommand response) {}
}
