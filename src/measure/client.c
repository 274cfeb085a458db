#include "measure/client.h"

#include <stdio.h>

#include "base/arith.h"

enum { MAX_ANSWER_BYTES = 8 << 20, POLL_MS = 20 };

static size_t collect(char *bytes, size_t size, size_t count, void *context)
{
    sm_buf *text = context;
    if (text->size + size * count > MAX_ANSWER_BYTES)
        return 0;
    sm_buf_append(text, bytes, size * count);
    return text->failed ? 0 : size * count;
}

/* The peer is a socket of our own child on this machine: no proxy lies between, and a certificate proves nothing. */
static bool prepare(const sm_client *client, CURL *easy, const char *url, sm_buf *text)
{
    CURLcode (*set)(CURL *, CURLoption, ...) = client->curl.easy_setopt;
    (void)set(easy, CURLOPT_NOSIGNAL, 1L);
    (void)set(easy, CURLOPT_SSL_VERIFYPEER, 0L);
    (void)set(easy, CURLOPT_SSL_VERIFYHOST, 0L);
    (void)set(easy, CURLOPT_WRITEFUNCTION, collect);
    (void)set(easy, CURLOPT_WRITEDATA, text);
    (void)set(easy, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    return set(easy, CURLOPT_URL, url) == CURLE_OK && set(easy, CURLOPT_PROXY, "") == CURLE_OK &&
           set(easy, CURLOPT_UNIX_SOCKET_PATH, client->socket_path) == CURLE_OK &&
           set(easy, CURLOPT_XOAUTH2_BEARER, client->api_key) == CURLE_OK;
}

static sm_status perform(sm_client *client, CURLM *multi, CURL *easy, sm_answer *answer, sm_error *error)
{
    const sm_curl *curl = &client->curl;
    int running = 1;
    while (client->watch->state == SM_WATCH_RUNNING && curl->multi_perform(multi, &running) == CURLM_OK && running) {
        (void)curl->multi_poll(multi, NULL, 0, POLL_MS, NULL);
        SM_TRY(sm_watch_step(client->watch, 0, error));
    }
    const CURLMsg *done = curl->multi_info_read(multi, &running);
    if (done && done->data.result == CURLE_OK)
        (void)curl->easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &answer->status);
    else
        (void)snprintf(answer->problem, sizeof answer->problem, "%s",
                       done ? curl->easy_strerror(done->data.result) : "no answer");
    return SM_OK;
}

static sm_status transfer(sm_client *client, const char *url, const sm_buf *body, sm_buf *text, sm_answer *answer,
                          sm_error *error)
{
    const sm_curl *curl = &client->curl;
    struct curl_slist headers[] = {{"Content-Type: application/json", &headers[1]}, {"Expect:", NULL}};
    CURL *easy = curl->easy_init();
    CURLM *multi = curl->multi_init();
    bool prepared = easy && multi && prepare(client, easy, url, text);
    if (prepared && body->data) {
        (void)curl->easy_setopt(easy, CURLOPT_HTTPHEADER, headers);
        (void)curl->easy_setopt(easy, CURLOPT_POSTFIELDS, body->data);
    }
    sm_status status = SM_OK;
    if (prepared && curl->multi_add_handle(multi, easy) == CURLM_OK) {
        status = perform(client, multi, easy, answer, error);
        (void)curl->multi_remove_handle(multi, easy);
    } else {
        status = sm_fail_memory(error);
    }
    if (easy)
        curl->easy_cleanup(easy);
    if (multi)
        (void)curl->multi_cleanup(multi);
    return status;
}

static sm_status read_body(const sm_buf *text, sm_answer *answer, sm_error *error)
{
    static const char *const places[] = {"error.message", "message", "detail", "error"};
    if (sm_json_parse(sm_buf_text(text), text->size, "the answer", &answer->body, NULL) == SM_ERROR_MEMORY)
        return sm_fail_memory(error);
    const char *words = NULL;
    for (size_t i = 0; i < SM_COUNT(places) && !words; i++)
        words = sm_doc_string(sm_doc_of(answer->body), places[i]);
    (void)snprintf(answer->problem, sizeof answer->problem, "HTTP %ld%s%s", answer->status, words ? ": " : "",
                   words ? words : "");
    return SM_OK;
}

sm_status sm_client_ask(sm_client *client, const char *path, const json_object *body, sm_answer *answer,
                        sm_error *error)
{
    *answer = (sm_answer){0};
    sm_buf url = {0};
    sm_buf request = {0};
    sm_buf text = {0};
    sm_buf_printf(&url, "%s%s", sm_buf_text(&client->origin), path);
    if (body)
        sm_json_write(&request, body, SM_DOC_COMPACT);
    sm_status status = url.failed || request.failed ? sm_fail_memory(error)
                                                    : transfer(client, url.data, &request, &text, answer, error);
    if (status == SM_OK && text.failed)
        status = sm_fail_memory(error);
    if (status == SM_OK && answer->status)
        status = read_body(&text, answer, error);
    sm_buf_free(&url);
    sm_buf_free(&request);
    sm_buf_free(&text);
    return status;
}
