package io.tieout.testkit;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.URI;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;

/** Passes bytes to and from a server on loopback. Frozen, it is like a stopped process: it connects, and is silent. */
public final class Relay implements AutoCloseable {
    private final InetAddress loopback = InetAddress.getByName("127.0.0.1");
    private final ServerSocket listener = new ServerSocket(0, 50, loopback);
    private final List<Socket> sockets = new CopyOnWriteArrayList<>();
    private final URI target;
    private volatile boolean isFrozen;

    private interface Work {
        void run() throws IOException;
    }

    public Relay(String endpoint) throws IOException {
        target = URI.create(endpoint);
        inBackground(this::accept);
    }

    public String endpoint() {
        return target.getScheme() + "://127.0.0.1:" + listener.getLocalPort();
    }

    public void freeze() {
        isFrozen = true;
    }

    private void accept() throws IOException {
        while (true) {
            Socket client = listener.accept();
            sockets.add(client);
            if (!isFrozen) {
                Socket server = new Socket(loopback, target.getPort());
                sockets.add(server);
                inBackground(() -> copy(client, server));
                inBackground(() -> copy(server, client));
            }
        }
    }

    private void copy(Socket from, Socket to) throws IOException {
        byte[] bytes = new byte[8192];
        for (int count; (count = from.getInputStream().read(bytes)) > 0 && !isFrozen; ) {
            to.getOutputStream().write(bytes, 0, count);
        }
        if (!isFrozen) {
            to.shutdownOutput();
        }
    }

    private static void inBackground(Work work) {
        Thread thread = new Thread(() -> {
            try {
                work.run();
            } catch (IOException closed) {
                // One end has gone.
            }
        });
        thread.setDaemon(true);
        thread.start();
    }

    @Override
    public void close() throws IOException {
        kill();
    }

    public void kill() throws IOException {
        listener.close();
        for (Socket socket : sockets) {
            socket.close();
        }
    }
}
